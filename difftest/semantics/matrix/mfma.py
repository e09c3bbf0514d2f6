"""The matrix instructions of gfx9: MFMA, and SMFMAC with its sparse A."""

from collections.abc import Callable

from difftest.jit.control import when
from difftest.jit.floats import F32, F64
from difftest.jit.values import U32
from difftest.semantics.alu import modifiers
from difftest.semantics.facts import Accuracy
from difftest.semantics.matrix.arithmetic import MODELLED, float_summation, integer_summation
from difftest.semantics.matrix.elements import FactorType, element_named, element_numbered
from difftest.semantics.matrix.layouts import Position, mfma_layout
from difftest.semantics.matrix.mnemonic import FP8_PAIRS, matrix, parse
from difftest.semantics.matrix.operands import Accumulator, Unpacked, unpacked
from difftest.semantics.matrix.product import Factors, MatrixProduct, Scales, multiply
from difftest.semantics.matrix.summation import InOrder, Summation
from difftest.semantics.minifloat.formats import e8m0_scale
from difftest.state import mode
from difftest.state.step import WaveStep

_IN_ORDER = Accuracy(
    "MMA-Sim and rocJITsu measured one FMA a product, in order of k",
    measured_on=("gfx908", "gfx90a", "gfx942", "gfx950", "gfx9-4-generic"),
)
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
    return element._replace(decoded=lambda bits: modifiers.admitted(step, bits.view(F32)))


def _summation(step: WaveStep, element: FactorType, depth: int, addend_role: str) -> Summation:
    if element.is_integer:
        return integer_summation(step, element, depth, addend_role)
    if element.name != "f32":
        return float_summation(step, element, depth)
    # The manuals exempt C and D from MODE's flushing, but rocJITsu measured that CDNA4 does not.
    if step.target.summation != "cdna4":
        return InOrder()
    fields = step.form.mode
    return InOrder(flushes_addend=mode.flushes_input(fields, F32), flushes_sums=mode.flushes_output(fields, F32))


@matrix("v_mfma_f32_{32x32x1,32x32x2,16x16x1,16x16x4,4x4x1}f32", accuracy=_IN_ORDER)
@matrix("v_mfma_f32_{32x32x1_2b,32x32x2,16x16x1_4b,16x16x4,4x4x1_16b}_f32", accuracy=_IN_ORDER)
@matrix("v_mfma_i32_{32x32x4,32x32x8,16x16x4,16x16x16,4x4x4}i8")
@matrix("v_mfma_i32_{32x32x4_2b,32x32x16,32x32x32,16x16x4_4b,16x16x32,16x16x64,4x4x4_16b}_i8")
@matrix("v_mfma_f32_{32x32x16,16x16x32}_{f16,bf16}", accuracy=MODELLED)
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
        _summation(step, a, name.depth, "src2"),
        Accumulator(name.addend, name.result),
    )
    permuted_b = _from_lanes(lambda lane: quarters[lane // 16] * 16 + lane % 16)
    multiply(step, product, Factors(a, _broadcast_a(step, name.rows, blocks)), Factors(b, permuted_b))


@matrix("v_mfma_f64_{16x16x4,4x4x4}f64 v_mfma_f64_{16x16x4,4x4x4_4b}_f64", accuracy=_IN_ORDER)
def mfma_double(step: WaveStep) -> None:
    """From CDNA3 on, where the mnemonic is spelled with an underscore, blgp negates A, B and C.

    On CDNA4, cbsz takes their absolute values, as rocJITsu measured.
    """
    name = parse(step.form.name)
    negated = [step.form.name.endswith("_f64") and step.flag("blgp", number) for number in range(3)]
    absolute = [step.target.summation == "cdna4" and step.flag("cbsz", number) for number in range(3)]

    def factors(number: int) -> Factors:
        def decoded(bits: U32) -> F64:
            value = abs(bits.view(F64)) if absolute[number] else bits.view(F64)
            return -value if negated[number] else value

        return Factors(element_named(step, "f64", number)._replace(decoded=decoded))

    layout = mfma_layout(name.rows, name.depth, step.dwords("vdst") * 32 // name.rows**2, (64, 64), is_sparse=False)
    accumulator = Accumulator(F64, F64, absolute=absolute[2], negated=negated[2])
    multiply(step, MatrixProduct(layout, InOrder(), accumulator), factors(0), factors(1))


def _scales(step: WaveStep, number: int, size: int) -> tuple[Unpacked, Position]:
    byte = step.flag("op_sel", number) + 2 * step.flag("op_sel_hi", number)
    role, constant = f"scale{number}", None
    if not step.is_vector(role):  # the manual and LLVM differ on which bits of a scalar count
        constant = step.read(role, U32)
        with when((constant & 0xFF == 0) | (constant.field(8 * byte, 8) != constant & 0xFF), likely=False):
            step.refuse("a scalar matrix scale that is zero, or whose bytes differ,")
    scales = unpacked(step, role, 8, lambda code: (e8m0_scale(code),), constant=constant)
    return scales, lambda _, run: byte * step.lanes + run * size


@matrix("v_mfma_{,scale_}f32_{16x16x128,32x32x64}_f8f6f4", accuracy=MODELLED)
def mfma_mixed(step: WaveStep) -> None:
    name, a, b = parse(step.form.name), element_numbered(step, "cbsz"), element_numbered(step, "blgp")
    scales = None
    if step.has("scale0"):
        (a_scales, a_position), (b_scales, b_position) = (_scales(step, number, name.rows) for number in range(2))
        scales = Scales(32, a_scales, b_scales, a_position, b_position)
    layout = mfma_layout(name.rows, name.depth, 1, (a.bits, b.bits), is_sparse=False)
    summation = float_summation(step, a if a.bits > b.bits else b, name.depth)
    multiply(step, MatrixProduct(layout, summation, Accumulator(F32, F32), scales=scales), Factors(a), Factors(b))


@matrix("v_smfmac_i32_{16x16x64,16x16x128,32x32x32,32x32x64}_i8")
@matrix(
    "v_smfmac_f32_{16x16x32,16x16x64,32x32x16,32x32x32}_{f16,bf16} v_smfmac_f32_{16x16x64,16x16x128,32x32x32,32x32x64}_"
    + FP8_PAIRS,
    accuracy=MODELLED,
)
def smfmac(step: WaveStep) -> None:
    """abid chooses among the sets of indices in src2, unless cbsz is set."""
    name, chosen = parse(step.form.name), step.modifier("abid")
    a, b = (element_named(step, word, number) for number, word in enumerate(name.factors))
    is_fixed = step.flag("cbsz", 0) | step.flag("cbsz", 1)
    layout = mfma_layout(name.rows, name.depth, 1, (a.bits, b.bits), is_sparse=True)
    summation = _summation(step, a, layout.depth, "vdst")
    product = MatrixProduct(layout, summation, Accumulator(name.addend, name.result, "vdst"), 0 if is_fixed else chosen)
    multiply(step, product, Factors(a), Factors(b))
