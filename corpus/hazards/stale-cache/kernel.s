// The second workgroup adds the first one's partial sums to its own, once a flag says that they are there.
.include "../../common.inc"

begin_kernel fix_up
  v_lshlrev_b32 v1, 2, v0
  v_mov_b32 v2, 4 * THREADS  // the flag lies after the sums
  s_cmp_lg_u32 s2, 0
  s_cbranch_scc1 poll
  v_add_u32 v3, 1, v0
  global_store_dword v1, v3, s[4:5] sc0 sc1
  s_waitcnt vmcnt(0)
  s_barrier
  global_store_dword v2, v2, s[4:5] sc0 sc1
  s_endpgm
poll:
  global_load_dword v3, v2, s[4:5] sc0 sc1
  s_waitcnt vmcnt(0)
  v_cmp_eq_u32 vcc, 0, v3
  s_cbranch_vccnz poll
  .ifndef FAULTY
    buffer_inv sc1
  .endif
  global_load_dword v3, v1, s[4:5]
  s_waitcnt vmcnt(0)
  v_add_u32 v3, v3, v0
  global_store_dword v1, v3, s[6:7]
end_kernel fix_up, 0
