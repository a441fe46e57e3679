// Stands in for a library with LLVM inside. With -DINLINE_ONLY, only inline copies are left.
#include "api.h"

namespace llvm {
template <int N> struct Inline {
  static int get() { return N + Inline<N - 1>::get(); }
};
template <> struct Inline<0> {
  static int get() { return 0; }
};
struct Value;
#ifndef INLINE_ONLY
API int parse(int number) { return number; }
#endif
}  // namespace llvm

#ifndef INLINE_ONLY
namespace mlir {
API int lower() { return 1; }
}  // namespace mlir
extern "C" API int LLVMContextCreate() { return 2; }
#endif

// These only look like LLVM's.
namespace tvm::target::llvm {
API int canonicalize(::llvm::Value*) { return 3; }
}  // namespace tvm::target::llvm
extern "C" API int LLVMPY_ContextCreate() { return 4; }
API int llvm_version(::llvm::Value*) { return 5; }

#ifndef COPIES
#define COPIES 2
#endif

extern "C" API int entry() {
#ifndef INLINE_ONLY
  llvm::parse(1);
#endif
  return llvm::Inline<COPIES - 1>::get();
}
