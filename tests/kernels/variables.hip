#include <hip/hip_runtime.h>

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int launches = 40;
__device__ float sums[64];
__device__ float *elsewhere = sums;
__managed__ float history[2] = {5, 6};
namespace left { __device__ int bias = 1; }
namespace right { __device__ int bias = 2; }

__global__ void weigh(const float *in, float *out) {
  int id = threadIdx.x;
  out[id] = in[id] * weights[id % 4] + (left::bias - right::bias);
  sums[id] += out[id];
  if (id == 0) launches++;
}

__global__ void remember(const float *in) { history[1] = history[0] + in[3]; }

__global__ void scatter(const float *in) { elsewhere[threadIdx.x] = in[threadIdx.x]; }
