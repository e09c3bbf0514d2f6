// The ranking of suspects was developed on these. Each runs as two workgroups of 128.
#include <hip/hip_runtime.h>

#define KERNEL(name, In, Out) extern "C" __global__ void name(const In *x, const In *y, Out *out, unsigned n)
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(normalise, float, float) {
  float value = x[ID], squares = value * value;
  for (int distance = 16; distance; distance /= 2) squares += __shfl_xor(squares, distance, 32);
  out[ID] = value * rsqrtf(squares / 32 + 1e-6f) * y[threadIdx.x % 32];
}

KERNEL(tiled_product, float, float) {
  __shared__ float left[8][8], right[8][16];
  unsigned row = threadIdx.x / 16, column = threadIdx.x % 16;
  float total = 0;
  for (unsigned first = 0; first < 16; first += 8) {
    if (column < 8) left[row][column] = x[(blockIdx.x * 8 + row) * 16 + first + column];
    right[row][column] = y[(first + row) * 16 + column];
    __syncthreads();
    for (int k = 0; k < 8; k++) total += left[row][k] * right[k][column];
    __syncthreads();
  }
  out[ID] = total;
}

KERNEL(dequantise, int, float) {
  int packed = x[ID];
  float scale = (y[ID / 8] & 1023) / 512.0f, total = 0;
  for (int nibble = 0; nibble < 8; nibble++)
    total += ((packed >> 4 * nibble & 15) - 8) * scale * (signed char)(y[ID] >> 3 * nibble);
  out[ID] = total;
}

KERNEL(histogram, unsigned, unsigned) {
  __shared__ unsigned bins[32];
  if (threadIdx.x < 32) bins[threadIdx.x] = 0;
  __syncthreads();
  for (unsigned k = 0; k < n; k++) atomicAdd(&bins[x[(ID + 40 * k) % 256] >> 5 * k & 31], y[ID] & 0xffff);
  __syncthreads();
  out[ID] = bins[threadIdx.x % 32] + threadIdx.x / 32;
}

KERNEL(gated, float, float) {
  float gate = 1 / (1 + expf(-x[ID]));
  out[ID] = gate * tanhf(y[ID]) + (1 - gate) * fmaxf(x[ID ^ 3], -0.5f);
}

KERNEL(modular_power, unsigned, unsigned) {
  unsigned long long base = x[ID] % 1000003, result = 1;
  for (unsigned exponent = y[ID] % 29; exponent; exponent /= 2, base = base * base % 1000003)
    if (exponent & 1) result = result * base % 1000003;
  out[ID] = result;
}
