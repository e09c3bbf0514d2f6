// What the small kernels share. Each takes two pointers, runs in workgroups of 128, and starts with:
//   s[4:5] source   s[6:7] result   s8 the workgroup's id   s9 the wave's index   v0 the thread's id
.set THREADS, 128
.set IS_GFX1250, .amdgcn.gfx_generation_number / 12
.set IS_WAVE32, .amdgcn.gfx_generation_number / 10
.set LANES, 64 >> IS_WAVE32

.macro begin_kernel name
  .text
  .globl \name
  .p2align 8
  .type \name,@function
\name:
  s_load_dwordx4 s[4:7], s[0:1], 0
  v_readfirstlane_b32 s9, v0
  .if IS_GFX1250
    s_mov_b32 s8, ttmp9
  .else
    s_mov_b32 s8, s2
  .endif
  s_lshr_b32 s9, s9, 6 - IS_WAVE32
  wait_for_all
.endm

.macro describe_kernel name, lds, last:vararg
  .amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_group_segment_fixed_size \lds
    .amdhsa_next_free_vgpr 16
    .amdhsa_next_free_sgpr 48
    \last
  .end_amdhsa_kernel
.endm

.macro end_kernel name, lds
  s_endpgm
  .rodata
  .p2align 6
  .if IS_GFX1250
    describe_kernel \name, \lds
  .elseif IS_WAVE32
    describe_kernel \name, \lds, .amdhsa_wavefront_size32 1
  .else
    describe_kernel \name, \lds, .amdhsa_accum_offset 16
  .endif
.endm

.macro wait_for_all
  .if IS_GFX1250
    s_wait_idle
  .else
    s_waitcnt 0
  .endif
.endm

.macro synchronize
  .if IS_GFX1250
    s_wait_tensorcnt 0
    s_wait_asynccnt 0
    s_wait_dscnt 0
    s_barrier_signal -1
    s_barrier_wait -1
  .else
    s_waitcnt 0
    s_barrier
  .endif
.endm

// Copies LDS to the workgroup's part of the result. A wave reads mostly what other waves wrote.
.macro copy_out start, bytes
  synchronize
  v_xor_b32 v1, THREADS - 1, v0
  v_lshlrev_b32 v1, 2, v1
  s_mul_i32 s10, s8, \bytes
  v_lshl_add_u32 v2, s10, 0, v1
  .set done, 0
  .rept \bytes / (4 * THREADS)
    ds_read_b32 v3, v1 offset:\start + done
    wait_for_all
    global_store_dword v2, v3, s[6:7] offset:done
    .set done, done + 4 * THREADS
  .endr
.endm

// A buffer descriptor for the source, in s[12:15].
.macro describe_source
  s_mov_b64 s[12:13], s[4:5]
  s_mov_b32 s14, -1
  .if IS_WAVE32
    s_mov_b32 s15, 0x31014000
  .else
    s_mov_b32 s15, 0x20000
  .endif
.endm

// A descriptor in s[16:19] and s[20:27] for a tile of dwords that starts s[10:11] bytes into the source.
// The caller sets the LDS address, s17.
.macro describe_tile width, height, pitch
  s_mov_b32 s16, 1                      // count
  s_add_nc_u64 s[18:19], s[4:5], s[10:11]
  s_bitset1_b32 s19, 31                 // type 2
  s_mov_b32 s20, 2 << 16                // data_size
  s_mov_b32 s21, \width << 16           // tensor_dim0
  s_mov_b32 s22, \height << 16          // tensor_dim1
  s_mov_b32 s23, \width << 16           // tile_dim0
  s_mov_b32 s24, \height                // tile_dim1
  s_mov_b32 s25, \pitch                 // tensor_dim0_stride
  s_mov_b64 s[26:27], 0
.endm
