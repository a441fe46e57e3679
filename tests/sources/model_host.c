int __tvm_ffi_main(void);

#ifdef FILL
static int allocate(void) { return 0; }
int (*__TVMBackendAllocWorkspace)(void) = allocate;
#endif

int main(void) { return __tvm_ffi_main(); }
