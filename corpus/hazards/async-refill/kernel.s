// Sums four rows, each copied to the same LDS and read by the thread opposite to the one that copied it.
.include "../../common.inc"

begin_kernel sum_rows
  v_lshlrev_b32 v1, 2, v0
  v_xor_b32 v2, 4 * (THREADS - 1), v1
  v_mov_b32 v4, 0
  v_mov_b32 v5, v1
  v_mov_b32 v3, 0
  s_mov_b32 s10, 4
step:
  global_load_async_to_lds_b32 v1, v5, s[4:5]
  s_wait_dscnt 0
  v_add_nc_u32 v4, v4, v3
  s_wait_asynccnt 0
  s_barrier_signal -1
  s_barrier_wait -1
  ds_load_b32 v3, v2
  v_add_nc_u32 v5, 4 * THREADS, v5
  s_wait_asynccnt 0
  .ifndef FAULTY
    s_wait_dscnt 0
  .endif
  s_barrier_signal -1
  s_barrier_wait -1
  s_sub_co_u32 s10, s10, 1
  s_cmp_lg_u32 s10, 0
  s_cbranch_scc1 step
  s_wait_dscnt 0
  v_add_nc_u32 v4, v4, v3
  global_store_b32 v1, v4, s[6:7]
end_kernel sum_rows, 512
