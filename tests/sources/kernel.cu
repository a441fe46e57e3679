__global__ void increment(float* values) { values[threadIdx.x] += 1; }

extern "C" void launch(float* values) { increment<<<1, 32>>>(values); }
