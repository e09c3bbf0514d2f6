#include <hip/hip_runtime.h>

#include <cassert>

#include "printing.h"

__global__ void formats(int n) {
  PRINT_ALL(n)
  PRINT_MORE(n)
}

__global__ void everyone(int *lengths) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  lengths[id] = printf("work-item %d of %s\n", id, id % 3 ? "many" : "a good many");
}

__global__ void in_turn() {
  for (int wave = blockDim.x / warpSize - 1; wave >= 0; wave--) {
    if (threadIdx.x == wave * warpSize) printf("wave %d\n", wave);
    __syncthreads();
  }
}

__global__ void checked(const int *values, int *doubled) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (id == 0) printf("checking \x1b[31m<b>\n");
  assert(values[id] >= 0);
  assert(values[id] < 1000);
  doubled[id] = 2 * values[id];
}

__global__ void allocating(void **out) { *out = malloc(64); }
