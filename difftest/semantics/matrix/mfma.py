"""The matrix instructions of gfx9: MFMA, and SMFMAC with its sparse A."""

from collections.abc import Callable

from difftest.jit.floats import F32, F64
from difftest.jit.values import U32
from difftest.semantics.alu import modifiers
from difftest.semantics.facts import Accuracy
from difftest.semantics.matrix.arithmetic import FUSED, MODELLED, float_summation
from difftest.semantics.matrix.elements import FactorType, element_named, element_numbered
from difftest.semantics.matrix.layouts import Position, mfma_layout
from difftest.semantics.matrix.mnemonic import FP8_PAIRS, matrix, parse, unpacked_scales
from difftest.semantics.matrix.operands import Accumulator, Unpacked
from difftest.semantics.matrix.product import Factors, MatrixProduct, Scales, multiply
from difftest.semantics.matrix.summation import Fused
from difftest.semantics.minifloat.formats import e8m0_scale
from difftest.state.step import WaveStep

_IN_ORDER = Accuracy("MMA-Sim measured one FMA a product, in order of k; extrapolated to gfx950")
# By blgp, the quarter of the wave that each quarter reads B from.
_B_QUARTERS = ((0, 1, 2, 3), (0, 1, 0, 1), (2, 3, 2, 3), (1, 2, 3, 0), *((quarter,) * 4 for quarter in range(4)))


def _from_lanes(source: Callable[[int], int]) -> Callable[[U32], U32]:
    return lambda word: word.shuffle(map(source, range(word.lanes)))


def _broadcast_a(step: WaveStep, size: int, blocks: int) -> Callable[[U32], U32]:
    """Each group of 2^cbsz blocks shares the A of its block number abid."""
    group, chosen = 1 << step.modifier("cbsz"), step.modifier("abid")
    if group > blocks or chosen >= group:
        step.unsupported(f"cbsz:{step.modifier('cbsz')} abid:{chosen} with {blocks} block(s)")
    return _from_lanes(lambda lane: lane + (chosen - lane // size % group) * size)


def _honouring_mode(step: WaveStep, element: FactorType) -> FactorType:
    """Of all a product's operands, only f32 factors are subject to MODE's flushing, by the CDNA3 manual."""
    return element._replace(decoded=lambda bits: modifiers.admitted(step, bits.view(F32)))


@matrix("v_mfma_f32_{32x32x1,32x32x2,16x16x1,16x16x4,4x4x1}f32", accuracy=_IN_ORDER)
@matrix("v_mfma_f32_{32x32x1_2b,32x32x2,16x16x1_4b,16x16x4,4x4x1_16b}_f32", accuracy=_IN_ORDER)
@matrix("v_mfma_i32_{32x32x4,32x32x8,16x16x4,16x16x16,4x4x4}i8")
@matrix("v_mfma_i32_{32x32x4_2b,32x32x16,32x32x32,16x16x4_4b,16x16x32,16x16x64,4x4x4_16b}_i8")
@matrix("v_mfma_f32_{32x32x16,16x16x32}_{f16,bf16}", accuracy=FUSED)
@matrix(
    "v_mfma_f32_{32x32x4,32x32x8,16x16x4,16x16x16,4x4x4}{f16,bf16_1k} "
    "v_mfma_f32_{32x32x2,32x32x4,16x16x2,16x16x8,4x4x2}bf16 v_mfma_f32_{32x32x4,16x16x8}_xf32 "
    "v_mfma_f32_{32x32x4_2b,32x32x8,16x16x4_4b,16x16x16,4x4x4_16b}_{f16,bf16} v_mfma_f32_{32x32x16,16x16x32}_"
    + FP8_PAIRS,
    accuracy=MODELLED,
)
def mfma(step: WaveStep) -> None:
    name = parse(step.form.name)
    a, b = (element_named(step, word, number) for number, word in enumerate(name.factors))
    if a.name == "f32":
        a = b = _honouring_mode(step, a)
    blocks, quarters = step.dwords("vdst") * step.lanes // name.rows**2, _B_QUARTERS[step.modifier("blgp")]
    product = MatrixProduct(
        mfma_layout(name.rows, name.depth, blocks, (a.bits, b.bits), is_sparse=False),
        Fused() if a.is_integer or a.name == "f32" else float_summation(step, a, name.depth),
        Accumulator(name.addend, name.result),
    )
    permuted_b = _from_lanes(lambda lane: quarters[lane // 16] * 16 + lane % 16)
    multiply(step, product, Factors(a, _broadcast_a(step, name.rows, blocks)), Factors(b, permuted_b))


@matrix("v_mfma_f64_{16x16x4,4x4x4}f64 v_mfma_f64_{16x16x4,4x4x4_4b}_f64", accuracy=_IN_ORDER)
def mfma_double(step: WaveStep) -> None:
    """From CDNA3 on, where the mnemonic is spelled with an underscore, blgp negates A, B and C."""
    name = parse(step.form.name)
    negated = [step.form.name.endswith("_f64") and step.flag("blgp", number) for number in range(3)]
    plain = element_named(step, "f64", 0)
    a, b = (plain._replace(decoded=lambda bits: -bits.view(F64)) if flag else plain for flag in negated[:2])
    layout = mfma_layout(name.rows, name.depth, step.dwords("vdst") * 32 // name.rows**2, (64, 64), is_sparse=False)
    multiply(step, MatrixProduct(layout, Fused(), Accumulator(F64, F64, negated=negated[2])), Factors(a), Factors(b))


def _scales(step: WaveStep, number: int, size: int) -> tuple[Unpacked, Position]:
    byte = step.flag("op_sel", number) + 2 * step.flag("op_sel_hi", number)
    return unpacked_scales(step, f"scale{number}", e8m0_scale, byte), lambda _, run: byte * step.lanes + run * size


@matrix("v_mfma_{,scale_}f32_{16x16x128,32x32x64}_f8f6f4", accuracy=FUSED)
def mfma_mixed(step: WaveStep) -> None:
    name, a, b = parse(step.form.name), element_numbered(step, "cbsz"), element_numbered(step, "blgp")
    scales = None
    if step.has("scale0"):
        (a_scales, a_position), (b_scales, b_position) = (_scales(step, number, name.rows) for number in range(2))
        scales = Scales(32, a_scales, b_scales, a_position, b_position)
    layout = mfma_layout(name.rows, name.depth, 1, (a.bits, b.bits), is_sparse=False)
    multiply(step, MatrixProduct(layout, Fused(), Accumulator(F32, F32), scales=scales), Factors(a), Factors(b))


@matrix("v_smfmac_i32_{16x16x64,16x16x128,32x32x32,32x32x64}_i8")
@matrix(
    "v_smfmac_f32_{16x16x32,16x16x64,32x32x16,32x32x32}_{f16,bf16} v_smfmac_f32_{16x16x64,16x16x128,32x32x32,32x32x64}_"
    + FP8_PAIRS,
    accuracy=FUSED,
)
def smfmac(step: WaveStep) -> None:
    """abid chooses among the sets of indices in src2, unless cbsz is set."""
    name, chosen = parse(step.form.name), step.modifier("abid")
    a, b = (element_named(step, word, number) for number, word in enumerate(name.factors))
    is_fixed = step.flag("cbsz", 0) | step.flag("cbsz", 1)
    layout = mfma_layout(name.rows, name.depth, 1, (a.bits, b.bits), is_sparse=True)
    product = MatrixProduct(layout, Fused(), Accumulator(name.addend, name.result, "vdst"), 0 if is_fixed else chosen)
    multiply(step, product, Factors(a), Factors(b))
