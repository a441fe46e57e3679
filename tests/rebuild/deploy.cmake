# One of the probe recipe's own `files`.
set(deploy COMPONENT deploy EXCLUDE_FROM_ALL)
install(FILES message.h DESTINATION include ${deploy})
cmake_language(DEFER CALL install TARGETS probe DESTINATION lib ${deploy})
