/* A compiled model calls the runtime through weak, null pointers that only TVM's module loader
 * fills. These definitions are strong, so in a program that links the model they take their place.
 */
#include <tvm/ffi/c_api.h>
#include <tvm/runtime/c_backend_api.h>

#define FILL(function) __typeof__(&function) __##function = function

FILL(TVMFFIFunctionCall);
FILL(TVMFFIErrorSetRaisedFromCStr);
FILL(TVMBackendGetFuncFromEnv);
FILL(TVMBackendAllocWorkspace);
FILL(TVMBackendFreeWorkspace);
FILL(TVMBackendParallelLaunch);
FILL(TVMBackendParallelBarrier);
