// Each workgroup loads a row straight to its own LDS, and copies it out.
.include "../common.inc"

begin_kernel copy
  s_mov_b64 s[12:13], s[4:5]            // a buffer descriptor for the source
  s_mov_b32 s14, -1
  s_mov_b32 s15, 0x20000
  s_lshl_b32 m0, s9, 8
  s_lshl_b32 s10, s8, 9
  v_lshlrev_b32 v1, 2, v0
  buffer_load_dword v1, s[12:15], s10 offen lds
  copy_out 0, 512
end_kernel copy, 512
