#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/function.h>

#include "message.h"

long CountFunctions(const std::string& assembly);

static int64_t Count(tvm::ffi::Map<tvm::ffi::String, tvm::ffi::Array<tvm::ffi::String>> files) {
  long count = CountFunctions(files.at("main")[0]);
  if (count < 0) TVM_FFI_THROW(ValueError) << kInvalid;
  return count;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(count, Count);
