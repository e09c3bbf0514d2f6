"""Sums of absolute differences, byte averages and cube-map coordinates."""

from difftest.jit.floats import F32
from difftest.jit.values import U16, U32, U64, Bool, select
from difftest.semantics.alu.integer import add
from difftest.semantics.alu.operands import joined, vector
from difftest.semantics.facts import MEASURED
from difftest.semantics.registry import instruction
from difftest.state.step import WaveStep


def _distance(a: U32, b: U32, width: int, masked: bool = False) -> U32:
    """Summed over the fields of a width. If `masked`, those that are 0 in b do not count."""
    total = U32.of(0)
    for low in range(0, 32, width):
        x, y = a.field(low, width), b.field(low, width)
        total += select((y == 0) & masked, 0, x.max(y) - x.min(y))
    return total


@vector("v_sad_{u8,u16,u32} v_msad_u8")
def add_distance(a: U32, b: U32, total: U32, *, step: WaveStep, clamp: bool) -> U32:
    name = step.form.name
    return add(total, _distance(a, b, int(name.rpartition("_u")[2]), "msad" in name), clamp=clamp)


@vector("v_sad_hi_u8")
def add_distance_high(a: U32, b: U32, total: U32, *, clamp: bool) -> U32:
    return add(total, _distance(a, b, 8) << 16, clamp=clamp)


@instruction("v_{qsad,mqsad}_pk_u16_u8 v_mqsad_u32_u8")
def add_four_distances(step: WaveStep) -> None:
    """From src1 to the four windows that start at the low bytes of src0."""
    pixels, reference, name = step.read("src0", U64), step.read("src1", U32), step.form.name
    distances = [_distance((pixels >> 8 * index).to(U32), reference, 8, "mqsad" in name) for index in range(4)]
    clamp = bool(step.modifier("clamp"))
    if "_pk_" in name:
        totals = step.read("src2", U64)
        sums = [add((totals >> 16 * i).to(U16), distance.to(U16), clamp=clamp) for i, distance in enumerate(distances)]
        step.write("vdst", joined(sums))
    else:
        words = zip(step.read_dwords("src2"), distances, strict=True)
        step.write_dwords("vdst", [add(total, distance, clamp=clamp) for total, distance in words])


@vector("v_lerp_u8")
def average_bytes(a: U32, b: U32, rounds_up: U32) -> U32:
    averages = (a.field(low, 8) + b.field(low, 8) + rounds_up.field(low, 1) >> 1 << low for low in range(0, 32, 8))
    return sum(averages, U32.of(0))


def _by_major_axis(x: F32, y: F32, z: F32, *choices: F32) -> F32:
    """Ties go to z and then y. Denormals count as zeros."""
    x, y, z = (abs(value.flushed()) for value in (x, y, z))
    return select((z >= x) & (z >= y), choices[2], select(y >= x, choices[1], choices[0]))


def _is_below(value: F32) -> Bool:
    return value.flushed() < 0


@vector("v_cubeid_f32", denormals="flush", accuracy=MEASURED)
def cube_face(x: F32, y: F32, z: F32) -> F32:
    faces = (select(_is_below(value), F32.of(2 * axis + 1), 2 * axis) for axis, value in enumerate((x, y, z)))
    return _by_major_axis(x, y, z, *faces)


@vector("v_cubesc_f32", denormals="keep", accuracy=MEASURED)
def cube_s(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, select(_is_below(x), z, -z), x, select(_is_below(z), -x, x)).propagated()


@vector("v_cubetc_f32", denormals="keep", accuracy=MEASURED)
def cube_t(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, -y, select(_is_below(y), -z, z), -y).propagated()


@vector("v_cubema_f32", denormals="flush", accuracy=MEASURED)
def cube_major_axis(x: F32, y: F32, z: F32) -> F32:
    return _by_major_axis(x, y, z, x, y, z).fma(2, 0)
