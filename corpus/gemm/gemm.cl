// c = a * transpose(b) on MFMA, for sizes that are multiples of 32. Four waves share a 32 x 32 tile.
// Rows are swizzled in LDS to spread them over its banks. With -DFAULTY the side that writes a's tile uses a narrower
// mask than the side that reads it, so half of its rows land in the wrong place.
#ifdef FAULTY
#define WRITE_MASK "3"
#else
#define WRITE_MASK "7"
#endif

static void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void gemm(global const half4 *a, global const half4 *b, global float *c, uint n, uint k) {
  local half4 tile_a[32][8], tile_b[32][8];
  uint id = __builtin_amdgcn_workitem_id_x();
  uint top = 32 * __builtin_amdgcn_workgroup_id_y(), left = 32 * __builtin_amdgcn_workgroup_id_x();
  uint row = id / 8, chunk = id % 8;
  uint place = id % 16, quarter = id / 16 % 4, wave_top = id / 128 * 16, wave_left = id / 64 % 2 * 16;
  uint swizzle;  // in assembly, so that the two builds differ in nothing else
  __asm__("v_and_b32 %0, " WRITE_MASK ", %1" : "=v"(swizzle) : "v"(row));
  float4 sum = 0;
  for (uint first = 0; first < k / 4; first += 8) {
    tile_a[row][chunk ^ swizzle] = a[(top + row) * (k / 4) + first + chunk];
    tile_b[row][chunk] = b[(left + row) * (k / 4) + first + chunk];
    barrier();
    for (uint part = quarter; part < quarter + 8; part += 4)
      sum = __builtin_amdgcn_mfma_f32_16x16x16f16(
          tile_a[wave_top + place][part ^ (place & 7)], tile_b[wave_left + place][part], sum, 0, 0, 0);
    barrier();
  }
  for (uint i = 0; i < 4; i++) c[(top + wave_top + 4 * quarter + i) * n + left + wave_left + place] = sum[i];
}
