// Only for measuring the ranking of suspects: do not develop on these. Each runs as two workgroups of 128.
#include <hip/hip_runtime.h>

#define KERNEL(name, In, Out) extern "C" __global__ void name(const In *x, const In *y, Out *out, unsigned n)
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(adam, float, float) {
  float gradient = y[ID], mean = 0.9f * x[ID ^ 1] + 0.1f * gradient;
  float variance = 0.99f * fabsf(x[ID ^ 2]) + 0.01f * gradient * gradient;
  out[ID] = x[ID] * 0.98f - 0.3f * n * mean / (sqrtf(variance) + 1e-3f);
}

KERNEL(warp_scan, int, int) {
  int total = x[ID] >> 12;
  for (int distance = 1; distance < 32; distance *= 2) {
    int below = __shfl_up(total, distance, 32);
    if (threadIdx.x % 32 >= distance) total += below;
  }
  out[ID] = total - (y[ID / 32] >> 10);
}

KERNEL(diffuse, float, float) {
  __shared__ float heat[2][128];
  unsigned own = threadIdx.x;
  heat[0][own] = x[ID];
  for (unsigned step = 0; step < n; step++) {
    __syncthreads();
    float *now = heat[step & 1], left = now[own ? own - 1 : 0], right = now[min(own + 1, 127u)];
    heat[~step & 1][own] = now[own] + 0.2f * (left + right - 2 * now[own]) + 0.05f * y[ID];
  }
  out[ID] = heat[n & 1][own];
}

KERNEL(morton, unsigned, unsigned) {
  auto spread = [](unsigned bits) {
    bits = (bits | bits << 8) & 0x00ff00ff, bits = (bits | bits << 4) & 0x0f0f0f0f;
    bits = (bits | bits << 2) & 0x33333333;
    return (bits | bits << 1) & 0x55555555;
  };
  out[ID] = (spread(x[ID] & 0xffff) | spread(y[ID] >> 16) << 1) + __popc(x[ID]) * __clz(y[ID] >> n);
}

KERNEL(softplus_pool, float, float) {
  float peak = -1e9f;
  for (int tap = 0; tap < 3; tap++) peak = fmaxf(peak, x[(2 * ID + tap) % 256] * y[tap]);
  out[ID] = peak > 2 ? peak : __logf(1 + __expf(peak));
}

KERNEL(requantise, int, int) {
  int total = y[blockIdx.x] >> 18;
  for (int byte = 0; byte < 4; byte++) total += (signed char)(x[ID] >> 8 * byte) * (signed char)(y[ID] >> 8 * byte);
  long long scaled = (long long)total * (0x40000000 + (x[threadIdx.x % 8] & 0xfffffff)) + (1ll << 30);
  out[ID] = min(max((int)(scaled >> 31) + (int)n, -9000), 9000);
}
