// Parks a value in an AGPR, and stores it from there.
.include "../../common.inc"

begin_kernel park
  v_lshlrev_b32 v1, 2, v0
  global_load_dword v2, v1, s[4:5]
  s_waitcnt vmcnt(0)
  .ifdef FAULTY
    s_mov_b32 exec_hi, 0
  .endif
  v_accvgpr_write_b32 a0, v2
  s_mov_b64 exec, -1
  v_accvgpr_read_b32 v3, a0
  global_store_dword v1, v3, s[6:7]
  s_endpgm
.rodata
.p2align 6
describe_kernel park, 0, .amdhsa_accum_offset 8
