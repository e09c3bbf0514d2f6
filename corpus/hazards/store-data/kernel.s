// Stores four dwords from each thread, and then doubles the second of them for another store.
.include "../../common.inc"

begin_kernel store_twice
  v_lshlrev_b32 v1, 4, v0
  global_load_dwordx4 v[4:7], v1, s[4:5]
  s_mov_b64 s[12:13], s[6:7]
  s_mov_b32 s14, 2 * 16 * THREADS
  s_mov_b32 s15, 0x20000
  s_mov_b32 s10, 0
  s_waitcnt vmcnt(0)
  buffer_store_dwordx4 v[4:7], v1, s[12:15], s10 offen
  .ifndef FAULTY
    s_nop 0
  .endif
  v_add_u32 v5, v5, v5
  buffer_store_dwordx4 v[4:7], v1, s[12:15], s10 offen offset:16 * THREADS
end_kernel store_twice, 0
