/* A model as TVM generates it: it calls the runtime through a weak slot that starts as null. */
#ifndef SLOT
#define SLOT __TVMBackendAllocWorkspace
#endif

__attribute__((weak)) int (*SLOT)(void) = 0;

int __tvm_ffi_main(void) { return SLOT(); }
