// D = alpha * transpose(A) * B + beta * C in BF16, for gfx1250, in the manner of a TensileLite kernel: its arguments
// and their preload, a flat grid, double-buffered tensor loads in iterate mode, WMMA, and edges masked by range checks.
//
// A workgroup of four waves makes a tile of 32 x 32, and takes 128 of K in each iteration. Even waves fetch A and odd
// waves B, 16 rows each. A fetch makes one pass for each 32 of K, and in the tail the tensor's extent masks the rest.

.set PASS_BYTES, 32 * 32 * 2 + 16       // in LDS: 32 rows of 32, and a gap
.set MATRIX_BYTES, 4 * PASS_BYTES
.set BUFFER_BYTES, 2 * MATRIX_BYTES
.set OUT_OF_RANGE, 0x80000000

// Preloaded arguments. The four header words are in s2 to s5.
.set SizeM, 6
.set SizeN, 7
.set SizeK, 9
.set AddressD, 10
.set AddressC, 12
.set AddressA, 14
.set AddressB, 16
.set StrideD, 18                        // the leading dimension, and then the batch's
.set StrideC, 20
.set StrideA, 22
.set StrideB, 24
.set Alpha, 26
.set Beta, 27

.set FirstM, 28
.set FirstN, 29
.set Batch, 30
.set Wave, 31
.set Group0, 32                         // the tensor descriptor
.set Group1, 36
.set Group2, 44
.set ResourceD, 48
.set ResourceC, 52
.set LeftK, 56
.set Passes, 57
.set Rows, 58
.set Temp, 60                           // and the five after it

.set Sums, 0                            // 8 VGPRs each
.set FragmentA, 8
.set FragmentB, 16
.set Thread, 24
.set ReadA, 25
.set ReadB, 26
.set RowM, 27
.set ColumnN, 28
.set Spare, 29                          // and the two after it

.macro divide quotient, remainder, dividend, divisor
  v_cvt_f32_u32 v[Spare], \divisor
  v_rcp_iflag_f32 v[Spare], v[Spare]
  v_cvt_f32_u32 v[Spare+1], \dividend
  v_mul_f32 v[Spare], v[Spare], v[Spare+1]
  v_cvt_u32_f32 v[Spare], v[Spare]
  v_readfirstlane_b32 s[Temp], v[Spare]
  s_mul_i32 s[Temp+1], s[Temp], \divisor
  s_sub_co_u32 \remainder, \dividend, s[Temp+1]
  s_cmp_ge_u32 \remainder, \divisor     // the estimate may be one too low
  s_cselect_b32 s[Temp+1], \divisor, 0
  s_add_co_ci_u32 \quotient, s[Temp], 0
  s_sub_co_u32 \remainder, \remainder, s[Temp+1]
.endm

// address += 2 * index * stride
.macro advance address, index, stride
  s_mul_i32 s[Temp], \index, \stride
  s_mul_hi_u32 s[Temp+1], \index, \stride
  s_lshl_b64 s[Temp:Temp+1], s[Temp:Temp+1], 1
  s_add_nc_u64 s[\address:\address+1], s[\address:\address+1], s[Temp:Temp+1]
.endm

.macro count_passes result
  s_add_co_u32 \result, s[LeftK], 31
  s_lshr_b32 \result, \result, 5
  s_min_u32 \result, \result, 4
.endm

// A pass that began beyond the row would wrap into the next one, so the tail makes fewer.
.macro fetch
  s_cmp_le_i32 s[LeftK], 0
  s_cbranch_scc1 1f
  s_lshl_b32 s[Group1+1], s[LeftK], 16  // tensor_dim0
  s_pack_hl_b32_b16 s[Group1+2], s[LeftK], s[Rows]
  count_passes s[Temp]
  s_sub_co_u32 s[Temp], s[Temp], 1
  s_lshl_b32 s[Group2+3], s[Temp], 16   // iterate_count
  tensor_load_to_lds s[Group0:Group0+3], s[Group1:Group1+7], s[Group2:Group2+3], s[Group2:Group2+3]
1:
.endm

// A buffer descriptor for the tile's columns of C or D.
.macro describe_buffer resource, address, stride
  s_mov_b64 s[\resource:\resource+1], s[\address:\address+1]
  advance \resource, s[Batch], s[\stride+1]
  advance \resource, s[FirstN], s[\stride]
  s_mov_b64 s[\resource+2:\resource+3], (OUT_OF_RANGE >> 7) - 1
.endm

.macro element_offset stride
  v_mad_u32 v[Spare], v[ColumnN], s[\stride], v[RowM]
  v_lshlrev_b32 v[Spare], 1, v[Spare]
  v_cndmask_b32 v[Spare], OUT_OF_RANGE, v[Spare], vcc_lo
.endm

.text
.globl Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1
.p2align 8
.type Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1,@function
Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1:
  v_mov_b32 v[Thread], v0
  s_bfe_u32 s[Wave], ttmp8, 5 << 16 | 25
  s_add_co_u32 s[Temp+2], s[SizeM], 31
  s_lshr_b32 s[Temp+2], s[Temp+2], 5
  divide s[Batch], s[FirstM], ttmp9, s[Temp+2]
  s_add_co_u32 s[Temp+2], s[SizeN], 31
  s_lshr_b32 s[Temp+2], s[Temp+2], 5
  divide s[Batch], s[FirstN], s[Batch], s[Temp+2]
  s_lshl_b32 s[FirstM], s[FirstM], 5
  s_lshl_b32 s[FirstN], s[FirstN], 5

  // The descriptor for this wave's rows of A or B.
  s_bitcmp0_b32 s[Wave], 0
  s_cselect_b64 s[Group0+2:Group0+3], s[AddressA:AddressA+1], s[AddressB:AddressB+1]
  s_cselect_b64 s[Temp+2:Temp+3], s[StrideA:StrideA+1], s[StrideB:StrideB+1]
  s_cselect_b32 s[Temp+4], s[FirstM], s[FirstN]
  s_cselect_b32 s[Rows], s[SizeM], s[SizeN]
  s_cselect_b32 s[Group0+1], 0, MATRIX_BYTES
  s_lshr_b32 s[Temp+5], s[Wave], 1
  s_lshl4_add_u32 s[Temp+4], s[Temp+5], s[Temp+4]
  s_lshl_b32 s[Temp+5], s[Temp+5], 10
  s_add_co_u32 s[Group0+1], s[Group0+1], s[Temp+5]
  s_sub_co_i32 s[Rows], s[Rows], s[Temp+4]
  s_max_i32 s[Rows], s[Rows], 0
  s_min_i32 s[Rows], s[Rows], 16        // tensor_dim1
  advance Group0+2, s[Temp+4], s[Temp+2]
  advance Group0+2, s[Batch], s[Temp+3]
  s_bitset1_b32 s[Group0+3], 31         // type 2
  s_mov_b32 s[Group0], 1                // count
  s_mov_b32 s[Group1], 1 << 19 | 1 << 16  // iterate_enable, and elements of 2 bytes
  s_mov_b32 s[Group1+3], 32 << 16       // tile_dim0
  s_mov_b32 s[Group1+4], 16             // tile_dim1
  s_mov_b32 s[Group1+5], s[Temp+2]      // tensor_dim0_stride
  s_mov_b64 s[Group1+6:Group1+7], 0
  s_mov_b32 s[Group2], 0
  s_mov_b32 s[Group2+1], PASS_BYTES / 2 // lds_addr_increment
  s_mov_b32 s[Group2+2], 32             // global_addr_increment
  s_mov_b32 s[LeftK], s[SizeK]
  fetch

  // Wave w makes rows 16 * (w % 2) and columns 16 * (w / 2) on. A lane reads K = 8h to 8h + 7, and 16 further on.
  v_and_b32 v[Spare], 15, v[Thread]
  v_bfe_u32 v[Spare+1], v[Thread], 4, 1 // h
  v_bfe_u32 v[RowM], v[Thread], 5, 1
  v_lshrrev_b32 v[ColumnN], 6, v[Thread]
  v_lshl_add_u32 v[ColumnN], v[ColumnN], 4, v[Spare]
  v_lshl_add_u32 v[ReadA], v[RowM], 4, v[Spare]
  v_lshl_add_u32 v[ReadA], v[ReadA], 2, v[Spare+1]
  v_lshlrev_b32 v[ReadA], 4, v[ReadA]
  v_lshl_add_u32 v[ReadB], v[ColumnN], 2, v[Spare+1]
  v_lshl_add_u32 v[ReadB], v[ReadB], 4, MATRIX_BYTES
  v_lshl_add_u32 v[RowM], v[RowM], 1, v[Spare+1]
  v_lshl_add_u32 v[RowM], v[RowM], 3, s[FirstM]
  .irp pair, 0, 2, 4, 6
    v_mov_b64 v[Sums+\pair:Sums+\pair+1], 0
  .endr
  s_mov_b32 s[Temp+5], BUFFER_BYTES     // the way to the other buffer

label_LoopBegin:
  s_cmp_le_i32 s[LeftK], 0
  s_cbranch_scc1 label_LoopEnd
  s_wait_tensorcnt 0
  s_barrier_signal -1
  s_barrier_wait -1
  count_passes s[Passes]
  s_sub_co_i32 s[LeftK], s[LeftK], 128
  s_add_nc_u64 s[Group0+2:Group0+3], s[Group0+2:Group0+3], 128 * 2
  s_add_co_i32 s[Group0+1], s[Group0+1], s[Temp+5]
  fetch
  .irp pass, 0, 1, 2, 3
    s_cmp_eq_u32 s[Passes], \pass
    s_cbranch_scc1 label_LoopEnd
    ds_load_b128 v[FragmentA:FragmentA+3], v[ReadA] offset:\pass * PASS_BYTES
    ds_load_b128 v[FragmentA+4:FragmentA+7], v[ReadA] offset:\pass * PASS_BYTES + 32
    ds_load_b128 v[FragmentB:FragmentB+3], v[ReadB] offset:\pass * PASS_BYTES
    ds_load_b128 v[FragmentB+4:FragmentB+7], v[ReadB] offset:\pass * PASS_BYTES + 32
    s_wait_dscnt 0
    v_wmma_f32_16x16x32_bf16 v[Sums:Sums+7], v[FragmentA:FragmentA+7], v[FragmentB:FragmentB+7], v[Sums:Sums+7]
  .endr
  v_add_nc_u32 v[ReadA], s[Temp+5], v[ReadA]
  v_add_nc_u32 v[ReadB], s[Temp+5], v[ReadB]
  s_sub_co_i32 s[Temp+5], 0, s[Temp+5]
  s_branch label_LoopBegin

label_LoopEnd:
  describe_buffer ResourceD, AddressD, StrideD
  describe_buffer ResourceC, AddressC, StrideC
  .rept 8                               // a VALU instruction may not follow the WMMA too closely
    v_nop
  .endr
  s_sub_co_u32 s[Temp], s[SizeN], s[FirstN]
  v_cmp_gt_u32 s[Temp], s[Temp], v[ColumnN]
  .irp element, 0, 1, 2, 3, 4, 5, 6, 7
    v_cmp_gt_u32 vcc_lo, s[SizeM], v[RowM]
    s_and_b32 vcc_lo, vcc_lo, s[Temp]
    v_mul_f32 v[Sums+\element], s[Alpha], v[Sums+\element]
    s_cmp_eq_f32 s[Beta], 0
    s_cbranch_scc1 1f
    element_offset StrideC
    buffer_load_u16 v[Spare+1], v[Spare], s[ResourceC:ResourceC+3], null offen
    s_wait_loadcnt 0
    v_lshlrev_b32 v[Spare+1], 16, v[Spare+1]
    v_fmac_f32 v[Sums+\element], s[Beta], v[Spare+1]
  1:
    v_cvt_pk_bf16_f32 v[Sums+\element], v[Sums+\element], 0
    element_offset StrideD
    buffer_store_b16 v[Sums+\element], v[Spare], s[ResourceD:ResourceD+3], null offen
    s_wait_xcnt 0
    v_add_nc_u32 v[RowM], 1, v[RowM]
  .endr
  s_endpgm

.rodata
.p2align 6
.amdhsa_kernel Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_user_sgpr_kernarg_preload_length 26
  .amdhsa_user_sgpr_count 28
  .amdhsa_kernarg_size 104
  .amdhsa_group_segment_fixed_size 2 * BUFFER_BYTES
  .amdhsa_next_free_vgpr 32
  .amdhsa_next_free_sgpr 66
  .amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel

.amdgpu_metadata
---
custom.config:
  InternalSupportParams:
    KernArgsVersion: 2
amdhsa.version: [1, 1]
amdhsa.kernels:
  - .name: Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1
    .symbol: Cijk_Alik_Bljk_BBS_BH_UserArgs_MT32x32x128_MI16x16x1_SN_ISA1250_WS32_WG32_4_1.kd
    .group_segment_fixed_size: 33024
    .private_segment_fixed_size: 0
    .kernarg_segment_align: 8
    .kernarg_segment_size: 104
    .max_flat_workgroup_size: 128
    .sgpr_count: 66
    .vgpr_count: 32
    .wavefront_size: 32
    .args:
      - { .name: Gemm info, .offset: 0, .size: 4, .value_kind: by_value }
      - { .name: kernel info0, .offset: 4, .size: 4, .value_kind: by_value }
      - { .name: kernel info1, .offset: 8, .size: 4, .value_kind: by_value }
      - { .name: numWG, .offset: 12, .size: 4, .value_kind: by_value }
      - { .name: SizesFree0, .offset: 16, .size: 4, .value_kind: by_value }
      - { .name: SizesFree1, .offset: 20, .size: 4, .value_kind: by_value }
      - { .name: SizesFree2, .offset: 24, .size: 4, .value_kind: by_value }
      - { .name: SizesSum0, .offset: 28, .size: 4, .value_kind: by_value }
      - { .name: D, .offset: 32, .size: 8, .value_kind: global_buffer, .address_space: generic }
      - { .name: C, .offset: 40, .size: 8, .value_kind: global_buffer, .address_space: generic }
      - { .name: A, .offset: 48, .size: 8, .value_kind: global_buffer, .address_space: generic }
      - { .name: B, .offset: 56, .size: 8, .value_kind: global_buffer, .address_space: generic }
      - { .name: strideD0, .offset: 64, .size: 4, .value_kind: by_value }
      - { .name: strideD1, .offset: 68, .size: 4, .value_kind: by_value }
      - { .name: strideC0, .offset: 72, .size: 4, .value_kind: by_value }
      - { .name: strideC1, .offset: 76, .size: 4, .value_kind: by_value }
      - { .name: strideA0, .offset: 80, .size: 4, .value_kind: by_value }
      - { .name: strideA1, .offset: 84, .size: 4, .value_kind: by_value }
      - { .name: strideB0, .offset: 88, .size: 4, .value_kind: by_value }
      - { .name: strideB1, .offset: 92, .size: 4, .value_kind: by_value }
      - { .name: alpha, .offset: 96, .size: 4, .value_kind: by_value }
      - { .name: beta, .offset: 100, .size: 4, .value_kind: by_value }
...
.end_amdgpu_metadata
