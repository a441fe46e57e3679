// A library with its own release of "LLVM", chosen by -DRELEASE. Meeting another release traps.
#define API __attribute__((visibility("default")))

namespace llvm {
API int release() { return RELEASE; }
API int spare() { return 0; }
API int table = RELEASE;
API __thread int thread_index = RELEASE;
struct API Pass {
  virtual int run();
};
int Pass::run() { return RELEASE; }
}  // namespace llvm

// LLVM has such names too, outside its namespace.
API int EmitBBHash = RELEASE;
namespace LiveDebugValues {
API int release() { return RELEASE; }
}  // namespace LiveDebugValues
extern "C" API int LLVMGetRelease() { return RELEASE; }
extern "C" API int LLVMInitializeX86Target() { return RELEASE; }

// GCC gives an inline variable this binding, and clang never does.
asm(".data\n.balign 4\n.globl _ZN4llvm8registryE\n.type _ZN4llvm8registryE, %gnu_unique_object\n"
    ".size _ZN4llvm8registryE, 4\n_ZN4llvm8registryE: .long 0\n.text");
namespace llvm {
extern int registry;
}

// Any real library has a relative relocation, if only for __dso_handle.
[[gnu::used]] static void* self = &self;

// These must stay.
namespace tvm::codegen {
API int build() { return 0; }
}  // namespace tvm::codegen
extern "C" {
API void* __TVMBackendParallelLaunch = nullptr;
API void* __tvm_ffi__library_ctx = nullptr;
API int __tvm_ffi_main() { return 0; }
API int PyInit_native() { return 0; }
API int mlirGetPassPluginInfo() { return 0; }

static int expect(int release) {
  if (release != RELEASE) __builtin_trap();
  return release;
}
API int by_function() { return expect(llvm::release()); }
API int by_variable() { return expect(llvm::table); }
API int by_thread_local() { return expect(llvm::thread_index); }
API int by_plain_global() { return expect(EmitBBHash); }
API int by_other_namespace() { return expect(LiveDebugValues::release()); }
API int by_c_api() { return expect(LLVMGetRelease()); }
API int by_vtable() {
  llvm::Pass pass, *volatile unknown = &pass;
  return expect(unknown->run());
}
API int by_unique() {
  if (!llvm::registry) llvm::registry = RELEASE;
  return expect(llvm::registry);
}
}
