/* The entry points by which a TVM runtime, and a tvm-ffi, are known. */
#ifdef FFI
int TVMFFIFunctionGetGlobal(void) { return VALUE; }
#else
int TVMBackendAllocWorkspace(void) { return VALUE; }
int TVMBackendParallelLaunch(void) { return VALUE; }
#endif
