// Each wave fills a row of LDS with -1, and loads a row over it only if the workgroup's id plus its own index is even.
// The condition is the descriptor's count, not a branch.
.include "../common.inc"

begin_kernel predicated
  v_lshlrev_b32 v1, 2, v0
  v_mov_b32 v2, -1
  ds_store_b32 v1, v2
  s_wait_dscnt 0
  s_lshl_b32 s17, s9, 7
  s_lshl_b32 s10, s8, 9
  s_add_co_u32 s10, s10, s17
  s_mov_b32 s11, 0
  describe_tile 16, 2, 16
  s_add_co_u32 s12, s8, s9
  s_and_not1_b32 s16, 1, s12
  tensor_load_to_lds s[16:19], s[20:27]
  copy_out 0, 512
end_kernel predicated, 512
