// D = alpha * A B + beta * C in tiles of 8 x 8, like named_gemm.cl, for each way in which A may be stored.
// A macro chooses the way. The addresses are worked out one element at a time, unlike difftest's.
#ifndef TRANSPOSED
#define TRANSPOSED 1
#endif
#define AT(free, k, leading) (TRANSPOSED ? (free) * (leading) + (k) : (k) * (leading) + (free))

#ifdef HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Element;
typedef half2 Factor;
#define FACTOR(pair) pair[m % 2]
#else
typedef float Element;
typedef float Factor;
#define FACTOR(value) value
#endif

#ifdef POINTERS
typedef global ulong *Matrix;
#define BATCH(name) ((global Element *)name[batch])
#else
typedef global Element *Matrix;
#define BATCH(name) (name + batch * stride##name##1)
#endif

// A number with a sign, an exponent and a fraction, which is not subnormal.
static float decoded(uint code, int exponent_bits, int fraction_bits) {
  int exponent = (code >> fraction_bits & (1 << exponent_bits) - 1) - ((1 << exponent_bits - 1) - 1);
  uint sign = code >> (exponent_bits + fraction_bits) & 1, fraction = code & (1 << fraction_bits) - 1;
  return __builtin_astype(sign << 31 | exponent + 127 << 23 | fraction << 23 - fraction_bits, float);
}

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
Custom_gemm(uint SizesFree0, uint SizesFree1, uint SizesFree2, uint SizesSum0, Matrix D, Matrix C, Matrix A, Matrix B,
#ifdef SPARSE
            global uchar *MetaData, uint strideMetadata0, uint strideMetadata1,
#endif
#ifdef BLOCK
            global uchar *MXSA, uint strideMXSA0, uint strideMXSA1,
#endif
            uint strideD0, uint strideD1, uint strideC0, uint strideC1, uint strideA0, uint strideA1, uint strideB0,
            uint strideB1, Factor alpha, Factor beta) {
  uint m = __builtin_amdgcn_workgroup_id_x() * 8 + __builtin_amdgcn_workitem_id_x() % 8;
  uint n = __builtin_amdgcn_workgroup_id_y() * 8 + __builtin_amdgcn_workitem_id_x() / 8;
  uint batch = __builtin_amdgcn_workgroup_id_z();
  if (m >= SizesFree0 || n >= SizesFree1)
    return;
  Element sum = 0;
#pragma unroll 1
  for (uint k = 0; k < SizesSum0; k++) {
#if defined SPARSE
    uint places = MetaData[batch * strideMetadata1 + m * strideMetadata0 + k / 8] >> (k & 4);
    if (k % 4 != (places & 3) && k % 4 != (places >> 2 & 3))
      continue;
    Element a = BATCH(A)[AT(m, k / 4 * 2 + (k % 4 != (places & 3)), strideA0)];
#elif defined SWIZZLED // 4 floats a lane, 16 rows by 16 floats a tile
    uint tile = m / 16 * ((strideA0 + 15) / 16) + k / 16, lane = k % 16 / 4 * 16 + m % 16;
    Element a = A[(tile * 64 + lane) * 4 + k % 4];
#elif defined FRACTION_BITS
    uint bits = 1 + EXPONENT_BITS + FRACTION_BITS, start = (batch * strideA1 + AT(m, k, strideA0)) * bits;
    global uchar *bytes = (global uchar *)A + start / 8;
    uint code = (bytes[0] | (start % 8 + bits > 8 ? bytes[1] << 8 : 0)) >> start % 8;
    Element a = decoded(code, EXPONENT_BITS, FRACTION_BITS);
#else
    Element a = BATCH(A)[AT(m, k, strideA0)];
#endif
#ifdef BLOCK
    uint place = BY_STEP ? (k / 128 * SizesFree0 + m) * (128 / BLOCK) + k % 128 / BLOCK : AT(m, k / BLOCK, strideMXSA0);
    a *= decoded(MXSA[batch * strideMXSA1 + place], SCALE_EXPONENT_BITS, SCALE_FRACTION_BITS);
#endif
    sum += a * BATCH(B)[n * strideB0 + k];
  }
  sum *= FACTOR(alpha);
  if (FACTOR(beta) != 0)
    sum += FACTOR(beta) * BATCH(C)[n * strideC0 + m];
  BATCH(D)[n * strideD0 + m] = sum;
}
