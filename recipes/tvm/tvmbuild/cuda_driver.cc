// The functions of the CUDA driver that TVM calls. Each opens the driver on first use, so that the
// runtime loads on a machine that has none.
#include <cuda.h>
#include <dlfcn.h>

namespace {

template <typename Function>
Function Find(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(driver ? dlsym(driver, name) : nullptr);
}

}  // namespace

// cuda.h renames some functions with macros, so a name is expanded before it is quoted.
#define QUOTE(name) #name
#define FORWARD(name, ...)                                         \
  static const auto function = Find<decltype(&name)>(QUOTE(name)); \
  return function ? function(__VA_ARGS__) : CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND

// TVM prints the text without looking at the result, so there is one even with no driver.
CUresult cuGetErrorName(CUresult error, const char** text) {
  *text = "there is no CUDA driver (libcuda.so.1), or it is too old";
  FORWARD(cuGetErrorName, error, text);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = "there is no CUDA driver (libcuda.so.1), or it is too old";
  FORWARD(cuGetErrorString, error, text);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  FORWARD(cuDeviceGetName, name, length, device);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  FORWARD(cuModuleLoadData, module, image);
}

CUresult cuModuleUnload(CUmodule module) { FORWARD(cuModuleUnload, module); }

CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule module, const char* name) {
  FORWARD(cuModuleGetFunction, kernel, module, name);
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  FORWARD(cuModuleGetGlobal, address, size, module, name);
}

CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute attribute, int value) {
  FORWARD(cuFuncSetAttribute, kernel, attribute, value);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** arguments, void** extra) {
  FORWARD(cuLaunchKernel, kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz,
                                   unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                   CUstream stream, void** arguments) {
  FORWARD(cuLaunchCooperativeKernel, kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction kernel, void** arguments,
                          void** extra) {
  FORWARD(cuLaunchKernelEx, config, kernel, arguments, extra);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* shape, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  FORWARD(cuTensorMapEncodeTiled, map, type, rank, address, shape, strides, box, steps, interleave,
          swizzle, promotion, fill);
}
