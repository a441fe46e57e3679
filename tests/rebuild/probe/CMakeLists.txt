# A small project with TVM's shape: it vendors tvm-ffi, links LLVM's archives, and is loaded globally.
cmake_minimum_required(VERSION 3.26)
project(probe C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(LLVM CONFIG REQUIRED)
llvm_map_components_to_libnames(llvm_archives Core AsmParser)
find_package(Python COMPONENTS Interpreter REQUIRED)
find_library(ffi tvm_ffi HINTS "${Python_SITELIB}/tvm_ffi/lib" REQUIRED)

add_library(probe SHARED count.cc exported.cc)
target_include_directories(probe PRIVATE . 3rdparty/tvm-ffi/include
                                         3rdparty/tvm-ffi/3rdparty/dlpack/include)
target_include_directories(probe SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(probe PRIVATE ${llvm_archives} "${ffi}")
set_target_properties(probe PROPERTIES INSTALL_RPATH "$ORIGIN/../tvm_ffi/lib")
install(TARGETS probe DESTINATION probe)
