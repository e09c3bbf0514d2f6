"""The matrix instructions of gfx11 and later: WMMA, and SWMMAC with its sparse A."""

from difftest.jit.floats import Float
from difftest.jit.values import U32, UNSIGNED, select
from difftest.semantics.matrix.arithmetic import FUSED, MODELLED, float_summation, integer_summation
from difftest.semantics.matrix.elements import FactorType, element_named, element_numbered
from difftest.semantics.matrix.layouts import Position, wmma_layout
from difftest.semantics.matrix.mnemonic import FP8_PAIRS, Mnemonic, matrix, parse
from difftest.semantics.matrix.operands import Accumulator, Unpacked, unpacked
from difftest.semantics.matrix.product import Factors, MatrixProduct, Scales, multiply
from difftest.semantics.matrix.summation import Summation
from difftest.semantics.minifloat.formats import E4M3, E5M3, e8m0_scale
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.records import ZEROS
from difftest.state.step import WaveStep

_SCALE_FORMATS = (e8m0_scale, E5M3.decoded, E4M3.decoded)


def _elements(step: WaveStep, name: Mnemonic) -> tuple[FactorType, FactorType]:
    if name.factors[0] == "f8f6f4":
        return element_numbered(step, "matrix_a_fmt"), element_numbered(step, "matrix_b_fmt")
    a, b = (element_named(step, "fp4" if word == "f4" else word, number) for number, word in enumerate(name.factors))
    return a, b


def _negated_halves(step: WaveStep, element: FactorType) -> int:
    """The sign bits to flip in A. Negating B is the same, since even a sparse B's goes by the product's parity.

    gfx1250 is left out, as its manual wants these bits to be 0.
    """
    if element.bits != 16 or step.target.wmma_layout == "dealt":
        return 0
    low, high = (step.flag(modifier, 0) ^ step.flag(modifier, 1) for modifier in ("neg", "neg_hi"))
    return low << 15 | high << 31


def _accumulator(step: WaveStep, name: Mnemonic, element: FactorType) -> Accumulator:
    role, is_rdna3 = "vdst" if name.is_sparse else "src2", step.target.wmma_layout == "copied"
    if element.is_integer:
        if is_rdna3:
            step.flag("neg", 2)  # TensileLite sets it, and its kernels' results show that it has no effect
        return Accumulator(name.addend, name.result, role)
    absolute, negated = step.flag("neg_hi", 2), step.flag("neg", 2)
    if element.bits == 8 and step.target.rdna_fp8:  # rocJITsu measured that both are ignored
        absolute = negated = False
    half = int(step.flag("op_sel", 2)) if is_rdna3 and name.result.bits == 16 else None
    return Accumulator(name.addend, name.result, role, half, absolute, negated)


def _summation(step: WaveStep, name: Mnemonic, element: FactorType) -> Summation:
    depth = name.depth >> name.is_sparse
    if issubclass(name.result, Float):
        return float_summation(step, element, depth, name.result)
    return integer_summation(step, element, depth, "vdst" if name.is_sparse else "src2")


def _scales(step: WaveStep, name: Mnemonic) -> Scales:
    def array(role: str, letter: str) -> Unpacked:
        chosen = step.modifier(f"matrix_{letter}_scale_fmt")
        if chosen >= len(_SCALE_FORMATS):
            step.unsupported(f"the reserved scale format {chosen}")
        decoded = _SCALE_FORMATS[chosen]
        if step.is_vector(role):
            return unpacked(step, role, 8, lambda byte: (decoded(byte),))
        # A scalar gives its low byte for every block, but the inline constant 0 means a scale of 1.
        bits = step.read(role, UNSIGNED[32 * step.dwords(role)]).to(U32)
        is_constant = step.source(role) > Origin.UNIFORM or step.register_id(role) == ZEROS
        scale = select((bits == 0) & is_constant, 1, decoded(bits))
        return unpacked(step, role, 8, lambda _: (scale,), constant=bits)

    def position(first_lane: int, block_distance: int) -> Position:
        return lambda block, run: run * step.lanes + first_lane + block * block_distance

    a_lane, b_lane = 16 * step.modifier("matrix_a_scale"), 16 * step.modifier("matrix_b_scale")
    a_position = position(a_lane, 0) if name.rows == 16 else position(0, 16)
    run = name.depth // (4 * step.dwords("scale0"))
    return Scales(run, array("scale0", "a"), array("scale1", "b"), a_position, position(b_lane, 0))


def _index_set(step: WaveStep, name: Mnemonic) -> int:
    if not name.is_sparse:
        return 0
    if step.target.wmma_layout == "halved":
        return step.modifier("index_key")
    if name.depth == 128:
        step.assume(Assumption.SPARSE_LAYOUT)
    return 0  # index_key is refused, as the manual wants its bits to be 0


def _emit(step: WaveStep) -> None:
    name = parse(step.form.name)
    for hint in "matrix_a_reuse", "matrix_b_reuse", "op_sel_hi":
        step.modifier(hint)
    a, b = _elements(step, name)
    product = MatrixProduct(
        wmma_layout(step.target, step.lanes, name.rows, name.depth, (a.bits, b.bits), name.is_sparse),
        _summation(step, name, a),
        _accumulator(step, name, a),
        _index_set(step, name),
        _scales(step, name) if step.has("scale0") else None,
    )
    signs = _negated_halves(step, a)
    multiply(step, product, Factors(a, lambda word: word ^ signs), Factors(b))


@matrix("v_wmma_i32_16x16x{16_iu8,16_iu4,32_iu4} v_swmmac_i32_16x16x{32_iu8,32_iu4,64_iu4}")
@matrix(
    "v_wmma_{f32_16x16x16_f16,f32_16x16x16_bf16,f16_16x16x16_f16,bf16_16x16x16_bf16} "
    "v_swmmac_{f32_16x16x32_f16,f32_16x16x32_bf16,f16_16x16x32_f16,bf16_16x16x32_bf16} "
    "v_{wmma_f32_16x16x16,swmmac_f32_16x16x32}_" + FP8_PAIRS,
    accuracy=MODELLED,
)
def rdna_product(step: WaveStep) -> None:
    if step.target.wmma_layout == "dealt":
        step.unsupported(f"{step.form.name}, which this target decodes but does not have,")
    _emit(step)


@matrix("v_wmma_i32_16x16x64_iu8 v_swmmac_i32_16x16x128_iu8")
@matrix(
    "v_wmma_{f32,f16}_16x16x32_f16 v_wmma_{f32,bf16,bf16f32}_16x16x32_bf16 v_wmma_f32_16x16x4_f32 "
    "v_wmma_{,scale_,scale16_}f32_{16x16x128_f8f6f4,32x16x128_f4} "
    "v_swmmac_{f32,f16}_16x16x64_f16 v_swmmac_{f32,bf16}_16x16x64_bf16 "
    "v_swmmac_{f32,f16}_16x16x128_" + FP8_PAIRS + " v_wmma_{f32,f16}_16x16x{64,128}_" + FP8_PAIRS,
    accuracy=FUSED,
)
def cdna_product(step: WaveStep) -> None:
    _emit(step)
