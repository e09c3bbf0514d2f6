// Reverses each row about a base pointer in its middle, so that half of the threads store at a negative offset.
.include "../common.inc"

begin_kernel flip
  v_lshl_add_u32 v1, s8, 7, v0
  global_load_b32 v2, v1, s[4:5] scale_offset
  s_lshl_b32 s10, s8, 9
  s_add_co_u32 s10, s10, 4 * 80
  s_mov_b32 s11, 0
  s_add_nc_u64 s[6:7], s[6:7], s[10:11]
  v_sub_nc_u32 v1, THREADS - 1 - 80, v0
  v_lshlrev_b32 v1, 2, v1
  s_wait_loadcnt 0
  global_store_b32 v1, v2, s[6:7]
end_kernel flip, 0
