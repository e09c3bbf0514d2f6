"""Chooses the summation that a target uses for a product."""

from functools import reduce

from difftest.jit.floats import F32, Float
from difftest.jit.values import I32
from difftest.semantics.facts import Accuracy
from difftest.semantics.matrix.aligned import Cdna3, Cdna4, Rdna3, Rdna4
from difftest.semantics.matrix.elements import FactorType
from difftest.semantics.matrix.summation import Fused, Pairwise, RoundedOnce, Saturating, Summation
from difftest.state import mode
from difftest.state.assumptions import Assumption
from difftest.state.step import WaveStep

FUSED = Accuracy("assumed: f32 FMA stands in for an unmeasured sum", ulps=1, per_term=2**-23)
MODELLED = FUSED._replace(
    evidence="assumed, for other emulators; ours are the exact models that MMA-Sim and rocJITsu validated on hardware"
)
_LARGEST_INTEGER_SUM = 1 << 23  # of 128 products of bytes


def fused(step: WaveStep, element: FactorType) -> Summation:
    return Fused(flushes_factors=element.bits == 16 and step.target.summation == "pairwise")


def float_summation(step: WaveStep, element: FactorType, depth: int, result: type[Float] = F32) -> Summation:
    """The measured models are for factors narrower than f32. Of two types, `element` is the wider."""
    is_minifloat, is_bf16 = element.bits <= 8, element.name == "bf16"
    saturates = bool(step.form.mode & mode.FP16_OVERFLOW)
    match step.target.summation if step.configuration.arithmetic == "exact" else None:
        case "rounded once":
            return RoundedOnce(2 if is_bf16 else 4)
        case "pairwise":
            return Pairwise(2 if is_bf16 and not step.form.name.endswith("_1k") else 4, may_underflow=is_bf16)
        case "cdna3":
            return Cdna3(min(depth, 128 // element.bits), is_minifloat, saturates)
        case "cdna4":  # its dot products do not saturate
            products = min(depth, 32 if element.bits < 8 else 128 // element.bits)
            return Cdna4(products, is_minifloat, saturates and depth > 2)
        case "rdna3":
            return Rdna3(2, is_minifloat, saturates, result)
        case "rdna4":
            return Rdna4(min(depth, 64 // element.bits), is_minifloat, saturates, result)
    return fused(step, element)


def integer_summation(step: WaveStep, element: FactorType, depth: int, addend_role: str) -> Summation:
    """RDNA saturates under `clamp`, part of the way through, as rocJITsu measured. CDNA does under FP16_OVFL too."""
    products = {"rdna3": 16 // element.bits, "rdna4": depth // 2}.get(step.target.summation or "")
    if products:
        return Saturating(products) if step.modifier("clamp") else Fused()
    heeds_mode = step.target.fast_mfma or step.target.wmma_layout
    if not (step.modifier("clamp") or (heeds_mode and step.form.mode & mode.FP16_OVERFLOW)):
        return Fused()
    if step.is_vector(addend_role):
        addends = (word.view(I32).max(-I32.limits()[1]) for word in step.read_dwords(addend_role))
        largest = reduce(I32.max, map(abs, addends))
        step.assume(Assumption.SATURATED_ONCE, (largest > I32.limits()[1] - _LARGEST_INTEGER_SUM).any())
    return Saturating(depth)
