# The deploy archive: the RPC server, the runtime in both forms, headers and a CMake package.

# TVM's own target for the server calls a function that the shared runtime hides.
add_executable(tvm_rpc apps/cpp_rpc/main.cc apps/cpp_rpc/rpc_env.cc apps/cpp_rpc/rpc_server.cc
                       $<TARGET_OBJECTS:tvm_runtime_objs>)
target_link_libraries(tvm_rpc PRIVATE tvm_ffi_shared)
target_sources(tvm_rpc PRIVATE "${CMAKE_CURRENT_LIST_DIR}/loopback.cc")
target_link_options(tvm_rpc PRIVATE LINKER:--wrap=main,--wrap=listen)
# A model that the server loads may import the runtime's functions from it.
set_target_properties(tvm_rpc PROPERTIES ENABLE_EXPORTS ON INSTALL_RPATH "\$ORIGIN/../lib")

add_library(tvm_runtime_static STATIC $<TARGET_OBJECTS:tvm_runtime_objs>)

add_custom_target(tvm_deploy DEPENDS tvm_rpc tvm_runtime tvm_runtime_static tvm_ffi_static)

set(deploy COMPONENT deploy EXCLUDE_FROM_ALL)
set(ffi 3rdparty/tvm-ffi)
install(TARGETS tvm_rpc DESTINATION bin ${deploy})
install(TARGETS tvm_runtime tvm_ffi_shared DESTINATION lib ${deploy})
install(FILES $<TARGET_FILE:tvm_runtime_static> $<TARGET_FILE:tvm_ffi_static>
              "${CMAKE_BINARY_DIR}/${ffi}/libbacktrace/lib/libbacktrace.a"
        DESTINATION lib ${deploy})
install(DIRECTORY include/tvm/runtime include/tvm/support DESTINATION include/tvm ${deploy})
install(DIRECTORY ${ffi}/include/ ${ffi}/3rdparty/dlpack/include/ DESTINATION include ${deploy})
foreach(file IN ITEMS TVMDeployConfig.cmake slots.c slots.inc)
  install(FILES "${CMAKE_CURRENT_LIST_DIR}/${file}" DESTINATION lib/cmake/TVMDeploy ${deploy})
endforeach()
install(FILES LICENSE NOTICE DESTINATION . ${deploy})

if(TARGET tvm_cuda)
  target_link_libraries(tvm_rpc PRIVATE tvm_cuda)
  target_sources(tvm_runtime_static PRIVATE $<TARGET_OBJECTS:tvm_cuda_driver>)
  install(FILES "${USE_CUDA}/lib/libcudart_static.a" DESTINATION lib ${deploy})
endif()
