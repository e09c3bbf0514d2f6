// Each workgroup sums the columns of 12 rows, in tiles of 256 x 8 that are fetched one step ahead. The loop always takes
// three steps: the second tile has 4 rows left and the third none, and what is masked must read as zeros.
.include "../common.inc"
.set ROWS, 12
.set ROW_BYTES, 256 * 4
.set TILE_BYTES, 8 * ROW_BYTES

// The last wave fetches for all. s12 holds the rows that are left.
.macro prefetch
  s_cmp_lg_u32 s9, 3
  s_cbranch_scc1 1f
  s_lshl_b32 s22, s12, 16
  tensor_load_to_lds s[16:19], s[20:27]
1:
.endm

begin_kernel column_sums
  s_mul_i32 s10, s8, ROWS * ROW_BYTES
  s_mov_b32 s11, 0
  describe_tile 256, 8, 256
  s_mov_b32 s17, 0
  s_mov_b32 s12, ROWS
  prefetch
  v_lshlrev_b32 v1, 3, v0
  v_mov_b64 v[4:5], 0
  s_mov_b32 s13, 3
next_tile:
  synchronize
  s_sub_co_i32 s13, s13, 1
  s_cmp_eq_u32 s13, 0
  s_cbranch_scc1 accumulate
  s_add_nc_u64 s[18:19], s[18:19], TILE_BYTES
  s_xor_b32 s17, s17, TILE_BYTES
  s_sub_co_i32 s12, s12, 8
  s_max_i32 s12, s12, 0
  prefetch
accumulate:
  .irp row, 0, 1, 2, 3, 4, 5, 6, 7
    ds_load_b64 v[2:3], v1 offset:\row * ROW_BYTES
    s_wait_dscnt 0
    v_add_nc_u32 v4, v4, v2
    v_add_nc_u32 v5, v5, v3
  .endr
  v_xor_b32 v1, TILE_BYTES, v1
  s_cmp_lg_u32 s13, 0
  s_cbranch_scc1 next_tile
  v_lshl_add_u32 v1, s8, 7, v0
  global_store_b64 v1, v[4:5], s[6:7] scale_offset
end_kernel column_sums, 2 * TILE_BYTES
