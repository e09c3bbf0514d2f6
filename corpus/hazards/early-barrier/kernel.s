// Sums four rows, each written to the same LDS and read by the thread opposite to the one that wrote it.
.include "../../common.inc"

begin_kernel sum_rows
  v_lshlrev_b32 v1, 2, v0
  v_xor_b32 v2, 4 * (THREADS - 1), v1
  v_mov_b32 v4, 0
  v_mov_b32 v5, v1
  s_mov_b32 s10, 4
step:
  global_load_dword v6, v5, s[4:5]
  v_add_u32 v5, 4 * THREADS, v5
  s_waitcnt vmcnt(0)
  ds_write_b32 v1, v6
  s_waitcnt lgkmcnt(0)
  s_barrier
  ds_read_b32 v3, v2
  .ifdef FAULTY
    s_barrier
    s_waitcnt lgkmcnt(0)
  .else
    s_waitcnt lgkmcnt(0)
    s_barrier
  .endif
  v_add_u32 v4, v4, v3
  s_sub_u32 s10, s10, 1
  s_cmp_lg_u32 s10, 0
  s_cbranch_scc1 step
  global_store_dword v1, v4, s[6:7]
end_kernel sum_rows, 512
