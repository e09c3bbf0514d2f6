"""Chooses the summation that a target uses for a product."""

from difftest.jit.floats import F32, Float
from difftest.semantics.facts import Accuracy
from difftest.semantics.matrix.aligned import Cdna3, Rdna3, Rdna4
from difftest.semantics.matrix.elements import FactorType
from difftest.semantics.matrix.summation import Fused, Pairwise, RoundedOnce, Saturating, Summation
from difftest.state import mode
from difftest.state.step import WaveStep

FUSED = Accuracy("assumed: f32 FMA stands in for an unmeasured sum", ulps=1, per_term=2**-23)
MODELLED = FUSED._replace(
    evidence="assumed, for other emulators and later targets; up to CDNA3 and RDNA4, ours are the exact models that "
    "MMA-Sim and rocJITsu validated on hardware"
)


def fused(step: WaveStep, element: FactorType) -> Summation:
    return Fused(flushes_factors=element.bits == 16 and step.target.summation == "pairwise")


def float_summation(step: WaveStep, element: FactorType, depth: int, result: type[Float] = F32) -> Summation:
    """The measured models are for factors narrower than f32."""
    is_minifloat, is_bf16 = element.bits == 8, element.name == "bf16"
    saturates = bool(step.form.mode & mode.FP16_OVERFLOW)
    match step.target.summation if step.configuration.arithmetic == "exact" else None:
        case "rounded once":
            return RoundedOnce(2 if is_bf16 else 4)
        case "pairwise":
            return Pairwise(2 if is_bf16 and not step.form.name.endswith("_1k") else 4, may_underflow=is_bf16)
        case "cdna3":
            return Cdna3(min(depth, 128 // element.bits), is_minifloat)
        case "rdna3":
            return Rdna3(2, result, saturates)
        case "rdna4":
            return Rdna4(min(depth, 64 // element.bits), result, saturates, is_minifloat)
    return fused(step, element)


def saturating_summation(step: WaveStep, element: FactorType, depth: int) -> Summation:
    """RDNA saturates part of the way through, as rocJITsu measured."""
    products = {"rdna3": 16 // element.bits, "rdna4": depth // 2}
    return Saturating(products.get(step.target.summation or "", depth))
