// Clears the low byte of each element, as m ^ (m & 0xFF): in two instructions, or folded into one with a wrong table.
.include "../../common.inc"

begin_kernel clear_low_byte
  v_lshl_add_u32 v1, s8, 7, v0
  v_lshlrev_b32 v1, 2, v1
  global_load_dword v2, v1, s[4:5]
  s_movk_i32 s10, 0xFF
  s_waitcnt vmcnt(0)
  .ifdef FAULTY
    v_bitop3_b32 v3, v2, s10, v2 bitop3:0x6C  // (m & m) ^ 0xFF
  .else
    v_and_b32 v3, s10, v2
    v_xor_b32 v3, v2, v3
  .endif
  global_store_dword v1, v3, s[6:7]
end_kernel clear_low_byte, 0
