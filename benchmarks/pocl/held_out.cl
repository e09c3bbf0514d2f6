#include "common.h"

KERNEL(copy) { out[ID] = in[ID]; }

KERNEL(leaky_relu) {
  float value = in[ID] - 0.5f;
  if (ID < N - 3) out[ID] = value > 0 ? value : 0.01f * value;
}

KERNEL(grid_stride_sum) {
  if (GROUP % 16) return;
  float sum = 0;
  for (uint i = GROUP / 16 * 256 + LOCAL; i < N; i += N / 16) sum += in[i] * in[i];
  out[ID] = sum;
}

KERNEL(bytes_to_grey) {
  global const uchar *pixel = (global const uchar *)(keys + ID);
  out[ID] = 0.299f * pixel[0] + 0.587f * pixel[1] + 0.114f * pixel[2];
}

KERNEL(box_blur) {
  int x = ID % WIDTH, y = ID / WIDTH, rows = N / WIDTH;
  float sum = 0;
  for (int down = -1; down <= 1; down++)
    for (int across = -1; across <= 1; across++)
      sum += in[clamped(y + down, 0, rows - 1) * WIDTH + clamped(x + across, 0, WIDTH - 1)];
  out[ID] = sum / 9;
}

KERNEL(fir_filter) {
  float sum = 0;
  for (uint tap = 0; tap < 16 && tap <= ID; tap++) sum += in[ID - tap] * in[tap];
  out[ID] = sum;
}

KERNEL(downsample) {
  uint x = ID % (WIDTH / 2), y = ID / (WIDTH / 2);
  if (ID >= N / 4) return;
  global const float *corner = in + 2 * y * WIDTH + 2 * x;
  out[ID] = (corner[0] + corner[1] + corner[WIDTH] + corner[WIDTH + 1]) / 4;
}

KERNEL(sparse_rows) {
  float sum = 0;
  for (uint entry = 0; entry < keys[ID] % 8; entry++) sum += in[keys[(ID + entry * 977) % N] % 32768];
  out[ID] = sum;
}

KERNEL(pointer_chase) {
  uint place = ID % 16384;
  for (int hop = 0; hop < 8; hop++) place = keys[place] % 16384;
  out[ID] = place;
}

KERNEL(scatter) { out[ID * 2654435761u % N] = in[ID]; }

KERNEL(mandelbrot) {
  int cx = (ID % WIDTH) * 3 - 2048, cy = (ID / WIDTH % 1024) * 2 - 1024, x = 0, y = 0, turns = 0;
  for (; turns < 40 && x * x + y * y < 4 << 20; turns++) {
    int next = ((x * x - y * y) >> 10) + cx;
    y = (x * y >> 9) + cy, x = next;
  }
  out[ID] = turns;
}

KERNEL(euclid) {
  uint a = keys[ID] % 4096 + 1, b = keys[ID] >> 20;
  while (b) {
    uint rest = a % b;
    a = b, b = rest;
  }
  out[ID] = a;
}

KERNEL(hash_rounds) {
  uint state = keys[ID];
  for (uint round = 0; round < 24; round++) state = (state ^ state >> 15) * 0x2c1b3c6du + (state << 7 | round);
  out[ID] = state >> 8;
}

KERNEL(prefix_sum) {
  local float sums[256];
  float sum = in[ID];
  for (uint distance = 1; distance < 256; distance *= 2) {
    sums[LOCAL] = sum;
    SYNC;
    if (LOCAL >= distance) sum += sums[LOCAL - distance];
    SYNC;
  }
  out[ID] = sum;
}

KERNEL(tiled_matmul) {
  local float a[16][16], b[16][16];
  uint x = LOCAL % 16, y = LOCAL / 16, across = GROUP % (WIDTH / 16) * 16, down = GROUP / (WIDTH / 16) * 16;
  float sum = 0;
  for (uint k = 0; k < 32; k += 16) {
    a[y][x] = in[(down + y) * WIDTH + k + x], b[y][x] = in[(k + y) * WIDTH + across + x];
    SYNC;
    for (uint i = 0; i < 16; i++) sum += a[y][i] * b[i][x];
    SYNC;
  }
  out[(down + y) * WIDTH + across + x] = sum;
}

KERNEL(local_bodies) {
  local float places[256];
  float own = places[LOCAL] = in[ID], force = 0;
  SYNC;
  for (uint other = 0; other < 16; other++) {
    float distance = places[(GROUP + 16 * other) % 256] - own;
    force += 1 / (distance * distance + 0.1f);
  }
  out[ID] = force;
}

KERNEL(rank_in_group) {
  local uint shared[256];
  uint own = shared[LOCAL] = keys[ID], rank = 0;
  SYNC;
  for (uint other = LOCAL & ~31; other <= (LOCAL | 31); other++) rank += shared[other] < own;
  out[ID] = rank;
}

KERNEL(private_median) {
  float window[7];
  for (int i = 0; i < 7; i++) {
    float value = in[(ID + i) % N];
    int place = i;
    for (; place > 0 && window[place - 1] > value; place--) window[place] = window[place - 1];
    window[place] = value;
  }
  out[ID] = window[3];
}

KERNEL(private_stack) {
  uint stack[32], depth = 0, total = 0, key = keys[ID];
  for (uint bit = 0; bit < 16; bit++) {
    if (key >> bit & 1 || !depth) stack[depth++] = bit;
    else total += stack[--depth];
  }
  out[ID] = total;
}

KERNEL(double_newton) {
  double target = in[ID] + 1, root = 1;
  for (int turn = 0; turn < 4; turn++) root = (root + target / root) / 2;
  out[ID] = root;
}
