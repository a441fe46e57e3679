/* Run the two-layer network on the arrays in a file, the last of which is NumPy's answer. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tvm/ffi/c_api.h>

int __tvm_ffi_network(void* self, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result);

enum { TENSORS = 6, LARGEST = 128 * 64, OUTPUTS = 128 * 10 };

static int64_t shapes[TENSORS][2] = {{128, 64}, {64, 32}, {32}, {32, 10}, {10}, {128, 10}};
/* TVM's kernels assume that a tensor's data is aligned to 64 bytes. */
static _Alignas(64) float data[TENSORS][LARGEST];
static float expected[OUTPUTS];

int main(int argc, char** argv) {
  FILE* file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 2;

  DLTensor tensors[TENSORS];
  TVMFFIAny arguments[TENSORS], result = {.type_index = kTVMFFINone};
  for (int i = 0; i < TENSORS; ++i) {
    int rank = shapes[i][1] ? 2 : 1;
    size_t count = shapes[i][0] * (rank == 2 ? shapes[i][1] : 1);
    if (fread(i < TENSORS - 1 ? data[i] : expected, sizeof(float), count, file) != count) return 2;
    tensors[i] = (DLTensor){.data = data[i], .device = {kDLCPU, 0}, .ndim = rank,
                            .dtype = {kDLFloat, 32, 1}, .shape = shapes[i]};
    arguments[i] = (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = &tensors[i]};
  }

  if (__tvm_ffi_network(NULL, arguments, TENSORS, &result) != 0) {
    puts("the network raised an error");
    return 1;
  }
  for (int i = 0; i < OUTPUTS; ++i) {
    float output = data[TENSORS - 1][i];
    if (!(fabsf(output - expected[i]) <= 1e-4f * (1 + fabsf(expected[i])))) {
      printf("output %d is %g, and NumPy's is %g\n", i, output, expected[i]);
      return 1;
    }
  }
  return 0;
}
