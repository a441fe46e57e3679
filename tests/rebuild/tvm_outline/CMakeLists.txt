# The least of a TVM tree that deploy.cmake needs. The test supplies apps/cpp_rpc.
cmake_minimum_required(VERSION 3.24)
project(tvm CXX)
file(WRITE "${CMAKE_BINARY_DIR}/empty.cc" "")
add_library(tvm_runtime_objs OBJECT "${CMAKE_BINARY_DIR}/empty.cc")
add_library(tvm_runtime SHARED "${CMAKE_BINARY_DIR}/empty.cc")
add_library(tvm_ffi_shared SHARED "${CMAKE_BINARY_DIR}/empty.cc")
add_library(tvm_ffi_static STATIC "${CMAKE_BINARY_DIR}/empty.cc")
include("${DEPLOY}")
