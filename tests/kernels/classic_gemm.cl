// D = alpha * conj(A)' B + beta * C in complex f32, with the arguments of a classic Tensile kernel and tiles of 8 x 8.
// With COMPILED it has those of a source kernel. Otherwise each workgroup takes every GridNumWorkGroups0-th tile.
enum { NONE, FORGETS_TO_CONJUGATE, DROPS_IMAGINARY_BETA };
typedef struct { uint leading, batch; } Strides;
typedef struct { uint m, n, batches; } Sizes;

static float2 times(float2 a, float2 b) { return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

kernel __attribute__((reqd_work_group_size(64, 1, 1))) void Cijk_AlikC_Bljk_CB(
#ifdef COMPILED
    global float2 *AddressD, global float2 *AddressC, global float2 *AddressA, global float2 *AddressB, float2 Alpha,
    float2 Beta, uint ldd, uint sd, uint ldc, uint sc, uint lda, uint sa, uint ldb, uint sb, uint rows, uint columns,
    uint batches, uint SizesSum, uint stagger, uint tiles0, uint tiles1) {
  Strides StridesD = {ldd, sd}, StridesC = {ldc, sc}, StridesA = {lda, sa}, StridesB = {ldb, sb};
  Sizes SizesFree = {rows, columns, batches};
  uint NumWorkGroups0 = (rows + 7) / 8, NumWorkGroups1 = (columns + 7) / 8, GridNumWorkGroups0 = ~0u / 2;
#else
    ulong Tensor2dSizeA, ulong Tensor2dSizeB, global float2 *AddressD, global float2 *AddressC,
    global float2 *AddressA, global float2 *AddressB, float2 Alpha, float2 Beta, Strides StridesD, Strides StridesC,
    Strides StridesA, Strides StridesB, Sizes SizesFree, uint SizesSum, uint OrigStaggerUIter, uint NumWorkGroups0,
    uint NumWorkGroups1, uint GridNumWorkGroups0, uint NumFullBlocks, uint WgmRemainder1,
    uint MagicNumberWgmRemainder1) {
#endif
  uint batch = __builtin_amdgcn_workgroup_id_z(), lane = __builtin_amdgcn_workitem_id_x();
  uint first = __builtin_amdgcn_workgroup_id_x() + NumWorkGroups0 * __builtin_amdgcn_workgroup_id_y();
  for (uint tile = first; tile < NumWorkGroups0 * NumWorkGroups1; tile += GridNumWorkGroups0) {
    uint m = tile % NumWorkGroups0 * 8 + lane % 8, n = tile / NumWorkGroups0 * 8 + lane / 8;
    if (m >= SizesFree.m || n >= SizesFree.n)
      continue;
    float2 sum = 0, conjugate = (float2)(1, FAULT == FORGETS_TO_CONJUGATE ? 1 : -1);
#pragma unroll 1
    for (uint k = 0; k < SizesSum; k++)
      sum += times(AddressA[batch * StridesA.batch + m * StridesA.leading + k] * conjugate,
                   AddressB[batch * StridesB.batch + n * StridesB.leading + k]);
    sum = times(Alpha, sum);
    float2 beta = (float2)(Beta.x, FAULT == DROPS_IMAGINARY_BETA ? 0 : Beta.y);
    if (Beta.x != 0 || Beta.y != 0)
      sum += times(beta, AddressC[batch * StridesC.batch + n * StridesC.leading + m]);
    AddressD[batch * StridesD.batch + n * StridesD.leading + m] = sum;
  }
}
