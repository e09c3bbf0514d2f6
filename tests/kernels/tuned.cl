// The ranking of suspects was developed on these. Each runs as two workgroups of 128.
#define KERNEL(name, In, Out) kernel void name(global const In *x, global const In *y, global Out *out, uint n)
#define ID ((uint)get_global_id(0))
#define LOCAL ((uint)get_local_id(0))
#define GROUP ((uint)get_group_id(0))

KERNEL(blur, float, float) {
  local float tile[130];
  tile[LOCAL + 1] = x[ID];
  if (LOCAL < 2) tile[LOCAL * 129] = y[2 * GROUP + LOCAL];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[ID] = 0.25f * tile[LOCAL] + 0.45f * tile[LOCAL + 1] + 0.3f * tile[LOCAL + 2];
}

KERNEL(tree_sum, float, float) {
  local float sums[128];
  sums[LOCAL] = x[ID] * y[ID];
  for (uint stride = 64; stride; stride /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LOCAL < stride) sums[LOCAL] += sums[LOCAL + stride];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  out[ID] = x[ID] - sums[0];
}

KERNEL(mix_bits, uint, uint) {
  uint state = x[ID];
  for (uint round = 0; round < n; round++) {
    state = (state ^ state >> 15) * 0x2c1b3c6du + y[(ID + 7 * round) % 256];
    if (state & 4) state = state << 5 | state >> 27;
  }
  out[ID] = state;
}

KERNEL(narrow, int, int) {
  short low = x[ID];
  uchar scale = y[ID] >> 3;
  long wide = (long)low * scale + x[ID ^ 1];
  out[ID] = wide < y[ID] ? (char)wide : (int)(wide >> 7) % 1000;
}

KERNEL(transpose, float, float) {
  local float tile[8][17];
  tile[LOCAL / 16][LOCAL % 16] = x[ID] + y[ID % 16];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[LOCAL / 8 * 16 + GROUP * 8 + LOCAL % 8] = tile[LOCAL % 8][LOCAL / 8];
}

KERNEL(convolve, float, float) {
  int row = ID / 16, column = ID % 16;
  float total = 0;
  for (int down = -1; down <= 1; down++)
    for (int right = -1; right <= 1; right++)
      if ((uint)(row + down) < 16 && (uint)(column + right) < 16)
        total += x[(row + down) * 16 + column + right] * y[3 * down + right + 4];
  out[ID] = total > 0 ? total : 0.1f * total;
}

KERNEL(prefix_sum, uint, uint) {
  local uint sums[2][128];
  uint side = 0;
  sums[0][LOCAL] = x[ID] >> 8;
  for (uint distance = 1; distance < 128; distance *= 2, side ^= 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    sums[side ^ 1][LOCAL] = sums[side][LOCAL] + (LOCAL >= distance ? sums[side][LOCAL - distance] : 0);
  }
  out[ID] = sums[side][LOCAL] + y[GROUP];
}

KERNEL(checksum, uint, uint) {
  uint remainder = ~y[ID];
  for (uint byte = 0; byte < n; byte++) {
    remainder ^= ((global const uchar *)x)[(ID * 3 + byte) % 1024];
    for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320u : 0);
  }
  out[ID] = ~remainder;
}

KERNEL(attraction, float, float) {
  float force = 0;
  for (uint other = 0; other < n; other++) {
    float across = x[other] - x[ID], up = y[other] - y[ID], square = across * across + up * up + 0.01f;
    force += across / (square * __builtin_elementwise_sqrt(square));
  }
  out[ID] = force;
}

KERNEL(blend, uint, uint) {
  uint front = x[ID], back = y[ID], alpha = front >> 24, pixel = 0xff000000u;
  for (int shift = 0; shift < 24; shift += 8)
    pixel |= ((front >> shift & 255) * alpha + (back >> shift & 255) * (255 - alpha) + 127) / 255 << shift;
  out[ID] = pixel;
}
