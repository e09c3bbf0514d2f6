// Each wave loads a tile of 8 x 2 x 2 from a tensor whose planes lie a 48-bit number of elements apart.
.include "../common.inc"

begin_kernel cube
  s_load_b64 s[12:13], s[0:1], 16       // the stride between planes
  s_lshl2_add_u32 s10, s8, s9
  s_lshl_b32 s10, s10, 5
  s_mov_b32 s11, 0
  describe_tile 8, 2, 256
  s_lshl_b32 s17, s9, 7
  s_bitset1_b32 s24, 17                 // tile_dim2 = 2
  s_mov_b64 s[28:29], 2                 // tensor_dim2
  s_mov_b64 s[30:31], 0
  s_mov_b64 s[32:33], 0
  s_mov_b64 s[34:35], 0
  s_wait_kmcnt 0
  // tensor_dim1_stride has 16 bits in dword 6 and 32 in dword 7: the other way round from tensor_dim0_stride.
  s_lshl_b32 s26, s12, 16
  .ifdef FAULTY
    s_lshr_b64 s[14:15], s[12:13], 32
  .else
    s_lshr_b64 s[14:15], s[12:13], 16
  .endif
  s_mov_b32 s27, s14
  tensor_load_to_lds s[16:19], s[20:27], s[28:31], s[32:35]
  copy_out 0, 512
end_kernel cube, 512
