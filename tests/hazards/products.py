"""Seeded random kernels of what the C programs lack: matrix products, transcendentals and moves between lanes.

They take the same arguments as those programs. Their results mean nothing.
"""

import random

_PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define B(name) __builtin_amdgcn_##name
#define V(type, count) type __attribute__((ext_vector_type(count)))
#define AS(type, x) __builtin_bit_cast(type, x)
"""
_CDNA1 = {
    "x.lo.lo = B(mfma_f32_16x16x16f16)(AS(half4, y.s01), AS(half4, z.s23), x.lo.lo, 0, 0, 0)",
    "x.hi.lo = B(mfma_f32_4x4x4f16)(AS(half4, y.s89), AS(half4, z.s01), y.hi.lo, 0, 0, 0)",
    "x = B(mfma_f32_32x32x8f16)(AS(half4, y.s45), AS(half4, z.s01), x, 0, 0, 0)",
    "x.lo.hi = B(mfma_f32_16x16x4f32)(y.s0, z.s1, x.lo.hi, 0, 0, 0)",
    "x.s1 = B(fdot2)(AS(half2, y.s0), AS(half2, z.s4), x.s1, 0)",
}
_CDNA2 = {
    *_CDNA1,
    "x.lo = AS(float8, B(mfma_f64_16x16x4f64)(AS(double, y.s01), AS(double, z.s23), AS(double4, x.lo), 0, 0, 0))",
}
_CDNA3 = {*_CDNA2, "x.s2 = AS(float, B(cvt_pk_fp8_f32)(y.s0, z.s1, AS(int, x.s2), 1))"}
_ROWS = "x.s3 = AS(float, B(permlanex16)(0, AS(uint, y.s1), 0x76543210, 0xfedcba98, 0, 0))"
_OWN = {
    "gfx908": _CDNA1,
    "gfx90a": _CDNA2,
    "gfx942": _CDNA3,
    "gfx950": {
        *_CDNA3,
        "x.lo.lo = B(mfma_f32_16x16x32_f16)(AS(half8, y.lo.lo), AS(half8, z.hi.lo), x.lo.lo, 0, 0, 0)",
        "x.s01 = AS(float2, B(permlane32_swap)(AS(uint, y.s0), AS(uint, z.s1), 0, 0))",
    },
    "gfx1010": {_ROWS},
    "gfx1030": {_ROWS},
    "gfx1100": {_ROWS, "x.lo = B(wmma_f32_16x16x16_f16_w32)(AS(half16, y.lo), AS(half16, z.hi), x.lo)"},
    "gfx1201": {_ROWS, "x.lo = B(wmma_f32_16x16x16_f16_w32_gfx12)(AS(half8, y.lo.lo), AS(half8, z.hi.lo), x.lo)"},
    "gfx1250": {
        _ROWS,
        "x.lo = B(wmma_f32_16x16x32_f16)(0, AS(V(_Float16, 16), y.lo), 0, AS(V(_Float16, 16), z.hi), 0, x.lo, 0, 0)",
        "x.hi = B(wmma_f32_16x16x64_fp8_fp8)(AS(int8, y.lo), AS(int8, z.hi), 0, x.hi, 0, 0)",
    },
}
_ANY = [
    "x.s0 = B(exp2f)(y.s1) * z.s2",
    "x.s45 = (float2)(B(rcpf)(y.s0), B(sqrtf)(z.s8)) + x.s01",
    "x.s1 += AS(float, B(update_dpp)(0, AS(int, y.s0), 0x111, 15, 15, 1))",
    "x.s8 *= AS(float, B(readlane)(AS(int, y.s2), B(readfirstlane)(AS(int, z.s0)) & 31))",
    "x.lo.lo *= y.s3",
    "x.s9 = AS(float, (half2)((half)y.s0, (half)z.s1))",
    "own[0] = x.lo.lo; x.lo.hi = own[1] + y.lo.lo",
    "x.hi.lo = in[at + 16].hi.lo",
    "out[at] = x",
]


def program(seed, target, lanes):
    generator = random.Random(seed)
    own = sorted(each for each in _OWN.get(target, ()) if lanes == 32 or "_w32" not in each)

    def statements(count):
        for statement in generator.choices(_ANY + own * 2, k=count):
            x, y, z = (generator.choice("abc") for _ in range(3))
            yield f"#define x {x}\n#define y {y}\n#define z {z}\n{statement};\n#undef x\n#undef y\n#undef z\n"

    return f"""{_PRELUDE}
kernel void program{seed}(global volatile float16 *in, global float16 *out, global int *far) {{
  local volatile float4 shared[192];
  unsigned at = B(workitem_id_x)();
  local volatile float4 *own = shared + 2 * at;
  own[1] = 0;
  float16 a = in[at], b = in[at + 96], c = in[at + 192];
{"".join(statements(14))}
  for (int turn = far[0] & 1; turn < 3; turn++) {{
{"".join(statements(14))}
  }}
  out[at] = a + b * c;
}}
"""
