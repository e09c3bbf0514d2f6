// Dispatches for the tests of --record and --against.
#include <hip/hip_runtime.h>

__global__ void padded(int *words, char step) { words[threadIdx.x] = threadIdx.x * step; }

__global__ void staged(int *words, int *copies) {
  __shared__ int stage[64];
  stage[threadIdx.x] = stage[threadIdx.x + 32] = 0;
  __syncthreads();
  __builtin_amdgcn_global_load_lds(words + threadIdx.x, (__attribute__((address_space(3))) void *)stage, 4, 16, 0);
  __builtin_amdgcn_s_waitcnt(0);
  __syncthreads();
  copies[threadIdx.x] = stage[threadIdx.x];
}

__device__ __noinline__ int descend(int depth) {
  volatile int frame[16];
  frame[depth % 16] = depth;
  return depth ? descend(depth - 1) + frame[depth % 16] : 0;
}

__global__ void deep(int *sums, int depth) { sums[threadIdx.x] = descend(depth); }

int main() {
  int *words, *copies;
  if (hipMalloc(&words, 256) || hipMalloc(&copies, 128)) return 2;
  padded<<<1, 64>>>(words, 3);
  staged<<<1, 32>>>(words, copies);
  if (hipDeviceSetLimit(hipLimitStackSize, 16384)) return 2;
  deep<<<1, 32>>>(copies, 100);
  return hipDeviceSynchronize();
}
