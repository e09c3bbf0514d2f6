#include "common.h"

KERNEL(saxpy_reversed) { out[ID] = 2.5f * in[ID] + in[N - 1 - ID]; }

KERNEL(scale_float4) {
  if (ID < N / 4) ((global float4 *)out)[ID] = ((global const float4 *)in)[ID] * 3.0f + 1.0f;
}

KERNEL(stencil_5) {
  int x = ID % WIDTH, y = ID / WIDTH, rows = N / WIDTH;
  if (x > 0 && x < WIDTH - 1 && y > 0 && y < rows - 1)
    out[ID] = 0.2f * (in[ID] + in[ID - 1] + in[ID + 1] + in[ID - WIDTH] + in[ID + WIDTH]);
}

KERNEL(gather) { out[ID] = in[keys[ID] % 65536] + in[keys[ID] >> 16]; }

KERNEL(collatz) {
  uint value = keys[ID] % 200 + 1, steps = 0;
  for (; value != 1 && steps < 30; steps++) value = value & 1 ? 3 * value + 1 : value / 2;
  out[ID] = steps;
}

KERNEL(tree_sum) {
  local float partial[256];
  partial[LOCAL] = in[ID];
  for (uint width = 128; width; width /= 2) {
    SYNC;
    if (LOCAL < width) partial[LOCAL] += partial[LOCAL + width];
  }
  if (!LOCAL) out[GROUP] = partial[0];
}

KERNEL(private_histogram) {
  float bins[16] = {0};
  for (uint key = keys[ID], i = 0; i < 8; i++, key >>= 4) bins[key % 16] += i;
  out[ID] = bins[keys[ID] % 13] + bins[ID % 16];
}

KERNEL(matrix_vector) {
  float sum = 0;
  for (uint k = 0; k < 32; k++) sum += in[(ID / WIDTH % 64 + k) * WIDTH + ID % WIDTH] * in[k];
  out[ID] = sum;
}

KERNEL(tiled_transpose) {
  local float tile[16][17];
  uint x = LOCAL % 16, y = LOCAL / 16, across = GROUP % (WIDTH / 16) * 16, down = GROUP / (WIDTH / 16) * 16;
  tile[y][x] = in[(down + y) * WIDTH + across + x];
  SYNC;
  out[(across + y) * (N / WIDTH) + down + x] = tile[x][y];
}

KERNEL(horner) {
  float x = in[ID], sum = 0;
  for (int i = 1; i <= 48; i++) sum = sum * x + 1.0f / i;
  out[ID] = sum;
}

KERNEL(complex_product) {
  if (ID < N / 2) {
    float re = in[2 * ID], im = in[2 * ID + 1];
    out[2 * ID] = re * re + im * im, out[2 * ID + 1] = 2 * re * im;
  }
}

KERNEL(binary_search) {
  uint low = 0, high = 4096;
  while (high - low > 1) {
    uint middle = (low + high) / 2;
    if (keys[middle] > keys[ID]) high = middle;
    else low = middle;
  }
  out[ID] = low;
}
