// Averages each sample with the next, and checks the result. With -DOVERRUN, the kernel also stores past the end.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>

__global__ void fill(float *samples, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) samples[i] = i % 7;
}

#ifndef STEP
#define STEP 1
#endif

__global__ void smooth(const float *samples, float *means, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
#ifndef OVERRUN
  if (i >= n) return;
#endif
  means[i] = 0.5f * (samples[i % n] + samples[(i + STEP) % n]);
}

int main() {
  const int n = 1000;
  float *samples, *means;
  if (hipMalloc(&samples, n * sizeof(float)) || hipMalloc(&means, n * sizeof(float))) return 2;
  fill<<<4, 256>>>(samples, n);
  smooth<<<4, 256>>>(samples, means, n);
  std::vector<float> got(n);
  if (hipMemcpy(got.data(), means, n * sizeof(float), hipMemcpyDeviceToHost)) return 2;
  int wrong = 0;
  for (int i = 0; i < n; i++) wrong += got[i] != 0.5f * (i % 7 + (i + 1) % n % 7);
  printf("%d of %d are wrong\n", wrong, n);
  return wrong != 0;
}
