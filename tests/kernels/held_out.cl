// Only for measuring the ranking of suspects: do not develop on these. Each runs as two workgroups of 128.
#define KERNEL(name, In, Out) kernel void name(global const In *x, global const In *y, global Out *out, uint n)
#define ID ((uint)get_global_id(0))
#define LOCAL ((uint)get_local_id(0))
#define GROUP ((uint)get_group_id(0))

KERNEL(bilinear, float, float) {
  float across = __builtin_elementwise_min(__builtin_fabsf(y[ID]) * 5, 14.5f), down = (ID % 29) * 0.5f;
  uint column = across, row = down;
  float right = across - column, below = down - row;
  global const float *corner = x + row * 16 + column;
  float upper = corner[0] + right * (corner[1] - corner[0]), lower = corner[16] + right * (corner[17] - corner[16]);
  out[ID] = upper + below * (lower - upper);
}

KERNEL(bitonic, uint, uint) {
  local uint keys[128];
  keys[LOCAL] = x[ID] ^ y[GROUP];
  for (uint size = 2; size <= 8; size *= 2)
    for (uint stride = size / 2; stride; stride /= 2) {
      barrier(CLK_LOCAL_MEM_FENCE);
      uint own = keys[LOCAL], other = keys[LOCAL ^ stride];
      barrier(CLK_LOCAL_MEM_FENCE);
      keys[LOCAL] = (own < other) == (!(LOCAL & stride) == !(LOCAL & size)) ? own : other;
    }
  out[ID] = keys[LOCAL];
}

KERNEL(sparse_rows, uint, uint) {
  uint total = 0;
  for (uint entry = 0; entry <= y[ID] % n; entry++) {
    uint packed = y[(ID * 3 + entry) % 256];
    total += (packed >> 20) * (x[packed & 255] & 0xfffff);
  }
  out[ID] = total;
}

KERNEL(butterfly, float, float) {
  uint pair = ID / 2, first = (pair / 4 * 8 + pair % 4) * 2 % 248;
  float2 even = {x[first], x[first + 1]}, odd = {x[first + 6], x[first + 7]}, turn = {y[pair % 4], y[4 + pair % 4]};
  float2 turned = {odd.x * turn.x - odd.y * turn.y, odd.x * turn.y + odd.y * turn.x};
  out[ID] = ID & 1 ? even.y - turned.y : even.x + turned.x;
}

KERNEL(feistel, uint, uint) {
  uint left = x[ID], right = y[ID], sum = 0;
  for (uint round = 0; round < n; round++) {
    left += (right << 4 ^ right >> 5) + right ^ sum + y[sum & 3];
    sum += 0x9e3779b9u;
    right += (left << 4 ^ left >> 5) + left ^ sum + y[sum >> 11 & 3];
  }
  out[ID] = left ^ right;
}

KERNEL(nearest_centre, float, float) {
  local float centres[16];
  if (LOCAL < 16) centres[LOCAL] = y[GROUP * 16 + LOCAL];
  barrier(CLK_LOCAL_MEM_FENCE);
  float least = 1e9f, label = 0;
  for (uint centre = 0; centre < n; centre++) {
    float across = x[ID] - centres[2 * centre], up = x[255 - ID] - centres[2 * centre + 1];
    if (across * across + up * up < least) least = across * across + up * up, label = centre;
  }
  out[ID] = label + least;
}
