// Copies two rows to LDS from one pair of addresses. The immediate moves both ends of the second copy.
.include "../common.inc"

begin_kernel copy
  v_lshlrev_b32 v1, 2, v0
  v_lshl_add_u32 v2, s8, 10, v1
  global_load_async_to_lds_b32 v1, v2, s[4:5]
  global_load_async_to_lds_b32 v1, v2, s[4:5] offset:512
  copy_out 0, 1024
end_kernel copy, 1024
