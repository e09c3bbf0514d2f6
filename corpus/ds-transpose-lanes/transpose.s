// Transposes matrices of 4 x 16 halfwords through LDS. Each takes 16 lanes.
.include "../common.inc"

begin_kernel transpose
  v_xor_b32 v1, 64, v0                  // each wave stages the other's matrices
  v_lshlrev_b32 v1, 3, v1
  v_lshl_add_u32 v2, s8, 10, v1
  global_load_dwordx2 v[4:5], v2, s[4:5]
  s_waitcnt vmcnt(0)
  ds_write_b64 v1, v[4:5]
  synchronize
  v_lshlrev_b32 v1, 3, v0
  v_lshl_add_u32 v2, s8, 10, v1
  ds_read_b64_tr_b16 v[4:5], v1
  s_waitcnt lgkmcnt(0)
  global_store_dwordx2 v2, v[4:5], s[6:7]
end_kernel transpose, 1024
