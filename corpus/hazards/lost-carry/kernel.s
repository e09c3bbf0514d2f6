// Sums four rows, stepping a 64-bit pointer from one to the next.
.include "../../common.inc"

begin_kernel sum_rows
  v_lshlrev_b32 v1, 2, v0
  v_mov_b32 v4, 0
  s_mov_b32 s10, 4
step:
  global_load_dword v3, v1, s[4:5]
  s_add_u32 s4, s4, 4 * THREADS
  .ifndef FAULTY
    s_addc_u32 s5, s5, 0
  .endif
  s_waitcnt vmcnt(0)
  v_add_u32 v4, v4, v3
  s_sub_u32 s10, s10, 1
  s_cmp_lg_u32 s10, 0
  s_cbranch_scc1 step
  global_store_dword v1, v4, s[6:7]
end_kernel sum_rows, 0
