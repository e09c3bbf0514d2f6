// D = alpha * A' B + beta * C in f32, with the argument names of a TensileLite kernel and tiles of 8 x 8.
// Each value of FAULT plants a different mistake.
enum {
  NONE, DROPS_A_TERM, SKIPS_A_STORE, WRITES_A_GAP, WRITES_AN_INPUT, IGNORES_BETA, READS_PAST_A,
  WRONG_AT_AN_EDGE_WITHOUT_BETA, WRAPS_A_AT_4_GIB, WRAPS_D_AT_4_GIB, LOSES_A_TILE, WRITES_ANOTHER_TILE,
};

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
Custom_gemm(uint SizesFree0, uint SizesFree1, uint SizesFree2, uint SizesSum0, global float *D, global float *C,
            global float *A, global float *B, uint strideD0, uint strideD1, uint strideC0, uint strideC1, uint strideA0,
            uint strideA1, uint strideB0, uint strideB1, float alpha, float beta) {
  uint m = __builtin_amdgcn_workgroup_id_x() * 8 + __builtin_amdgcn_workitem_id_x() % 8;
  uint n = __builtin_amdgcn_workgroup_id_y() * 8 + __builtin_amdgcn_workitem_id_x() / 8;
  uint batch = __builtin_amdgcn_workgroup_id_z();
  if (m >= SizesFree0 || n >= SizesFree1)
    return;
  if (FAULT == LOSES_A_TILE && m / 8 == 5 && n / 8 == 3 && batch == 0)
    return;
  if (FAULT == WRAPS_A_AT_4_GIB)
    A -= m * strideA0 >> 30 << 30;
  if (FAULT == WRAPS_D_AT_4_GIB)
    D -= n * strideD0 >> 30 << 30;
  bool last = m == SizesFree0 - 1 && n == SizesFree1 - 1 && batch == SizesFree2 - 1;
  float sum = 0;
#pragma unroll 1
  for (uint k = FAULT == DROPS_A_TERM && last; k < SizesSum0; k++)
    sum += A[batch * strideA1 + m * strideA0 + k] * B[batch * strideB1 + n * strideB0 + k];
  sum *= alpha;
  if (beta != 0 && FAULT != IGNORES_BETA)
    sum += beta * C[batch * strideC1 + n * strideC0 + m];
  global float *out = D + batch * strideD1 + n * strideD0 + m;
  if (FAULT == READS_PAST_A && last)
    sum += A[SizesFree2 * strideA1];
  if (FAULT != SKIPS_A_STORE || !last)
    *out = sum;
  if (FAULT == WRONG_AT_AN_EDGE_WITHOUT_BETA && beta == 0 && SizesFree0 % 8)
    *(volatile global float *)out = sum + 1;
  if (FAULT == WRITES_ANOTHER_TILE && last) {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "wavefront"); // so that its own store is the first
    D[20 * strideD0 + 20] = 1;
  }
  if (FAULT == WRITES_A_GAP && last)
    out[1] = 0;
  if (FAULT == WRITES_AN_INPUT && last)
    C[batch * strideC1 + n * strideC0 + m] = 0;
}
