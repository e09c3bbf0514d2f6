// Each wave sets M0 once and loads two rows to LDS. With M0 = 0x200 and offset:256, lane 0 writes byte 0x300.
.include "../common.inc"

begin_kernel copy
  describe_source
  s_lshl_b32 s11, s9, 9 - IS_WAVE32
  s_add_u32 m0, s11, 0x200
  s_lshl_b32 s10, s8, 10
  s_add_u32 s10, s10, s11
  v_and_b32 v1, LANES - 1, v0
  v_lshlrev_b32 v1, 2, v1
  .ifdef GLOBAL
    v_add_nc_u32 v1, s10, v1
    global_load_dword v1, s[4:5] lds
    global_load_dword v1, s[4:5] offset:4 * LANES lds
  .else
    buffer_load_dword v1, s[12:15], s10 offen lds
    buffer_load_dword v1, s[12:15], s10 offen offset:4 * LANES lds
  .endif
  copy_out 0x200, 1024
end_kernel copy, 0x600
