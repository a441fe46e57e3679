// A small user of tvm-ffi's real headers: it throws across the boundary, and writes JSON.
#include <tvm/ffi/any.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/map.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/function.h>

namespace ffi = tvm::ffi;

static int Element(ffi::Array<int> values, int index) { return values[index]; }

static ffi::String Describe(ffi::Map<ffi::Any, ffi::Any> values, ffi::Any key) {
  return ffi::json::Stringify(values.at(key));
}

static ffi::Any Forward(ffi::String name) {
  return ffi::Function::GetGlobalRequired(name)(name.c_str());
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(element, Element);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(describe, Describe);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(forward, Forward);

// Flattened, so that the error is allocated here and only its deleter can come from elsewhere.
extern "C" __attribute__((flatten)) int raise_and_release() {
  int caught = 0;
  for (int i = 0; i < 20; ++i) {
    try {
      throw ffi::Error("ValueError", "a message", "a backtrace");
    } catch (const ffi::Error&) {
      ++caught;
    }
  }
  return caught;
}
