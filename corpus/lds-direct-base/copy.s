// Each workgroup loads a row straight to its own LDS, and copies it out.
.include "../common.inc"

begin_kernel copy
  describe_source
  s_lshl_b32 m0, s9, 8 - IS_WAVE32
  s_lshl_b32 s10, s8, 9
  v_lshlrev_b32 v1, 2, v0
  .ifdef GLOBAL
    v_add_nc_u32 v1, s10, v1
    global_load_dword v1, s[4:5] lds
  .else
    buffer_load_dword v1, s[12:15], s10 offen lds
  .endif
  copy_out 0, 512
end_kernel copy, 512
