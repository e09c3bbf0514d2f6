// Each wave loads a row of LDS with a tensor transfer, and reads the opposite wave's row, reversed.
.include "../../common.inc"

begin_kernel reverse_rows
  s_lshl_b32 s17, s9, 7
  s_lshl_b32 s10, s8, 9
  s_add_co_u32 s10, s10, s17
  s_mov_b32 s11, 0
  describe_tile 32, 1, 32
  tensor_load_to_lds s[16:19], s[20:27]
  .ifndef FAULTY
    s_wait_tensorcnt 0
    s_barrier_signal -1
    s_barrier_wait -1
  .endif
  v_xor_b32 v1, THREADS - 1, v0
  v_lshlrev_b32 v1, 2, v1
  ds_load_b32 v3, v1
  v_lshl_add_u32 v2, s8, 7, v0
  s_wait_dscnt 0
  global_store_b32 v2, v3, s[6:7] scale_offset
end_kernel reverse_rows, 512
