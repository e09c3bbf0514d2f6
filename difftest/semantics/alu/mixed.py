"""Multiply-adds whose sources are each an f32 or one half of a register."""

from difftest.jit.floats import BF16, F16, F32, ShortFloat, quieting, rounding
from difftest.jit.values import U32
from difftest.semantics.alu import dpp, modifiers
from difftest.semantics.alu.conversion import widen
from difftest.semantics.alu.floating import multiply_add
from difftest.semantics.alu.operands import with_half
from difftest.semantics.facts import MEASURED, Accuracy
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.step import WaveStep

_AS_MAD = Accuracy("v_mad_f32 between conversions, which is how LLVM uses it; the manual gives no rounding", ulps=1)
_ROUNDS_ONCE = Accuracy("assumed to round once, as the f16 forms do; the manual rounds to f32 first", ulps=1)


def _source(step: WaveStep, number: int, short: type[ShortFloat], permutation: dpp.Permutation) -> F32:
    high = step.flag("op_sel", number)
    if step.flag("op_sel_hi", number):
        half = modifiers.admitted(step, modifiers.source(step, number, short, high))
        value = half.to(F32) if short is BF16 else widen(half, result=F32, step=step).view(F32)
    else:
        value = modifiers.admitted(step, modifiers.source(step, number, F32))
    value = permutation.apply(value) if number == 0 else value
    # Here the field that other packed instructions call neg_hi takes the absolute value.
    return modifiers.signed(step, number, abs(value) if step.flag("neg_hi", number) else value)


@instruction("v_fma_mix_f32{,_bf16}")
@instruction("v_fma_mixlo_f16", half=0, accuracy=MEASURED)
@instruction("v_fma_mixhi_f16", half=1, accuracy=MEASURED)
@instruction("v_fma_mixlo_bf16", half=0, accuracy=_ROUNDS_ONCE)
@instruction("v_fma_mixhi_bf16", half=1, accuracy=_ROUNDS_ONCE)
def mixed_multiply_add(step: WaveStep) -> None:
    name, permutation = step.form.name, dpp.permutation(step)
    short: type[ShortFloat] = BF16 if name.endswith("bf16") else F16
    a, b, c = sources = [_source(step, number, short, permutation) for number in range(3)]
    is_short = "f32" not in name
    with rounding(mode.rounding_of(step.form.mode, short if is_short else F32)), quieting(modifiers.quiets_nans(step)):
        if is_short:
            half = short.fused(a, b, c).or_nan_of(a.fma(b, c).to(short))
            word = with_half(step.read("vdst", U32), modifiers.finished(step, half, sources), "mixhi" in name)
        else:
            word = modifiers.finished(step, a.fma(b, c), sources).view(U32)
    step.write("vdst", word, permutation.enabled)


@instruction("v_mad_mix_f32", accuracy=_AS_MAD)
@instruction("v_mad_mixlo_f16", half=0, accuracy=_AS_MAD)
@instruction("v_mad_mixhi_f16", half=1, accuracy=_AS_MAD)
def unfused_mixed_multiply_add(step: WaveStep) -> None:
    name, permutation = step.form.name, dpp.permutation(step)
    sources = [_source(step, number, F16, permutation).flushed() for number in range(3)]
    with rounding(mode.rounding_of(step.form.mode, F32)), quieting(modifiers.quiets_nans(step)):
        total = multiply_add(*sources).flushed()
        if "f32" in name:
            word = modifiers.finished(step, total, sources).view(U32)
        else:
            with rounding(mode.rounding_of(step.form.mode, F16)):
                half = modifiers.finished(step, total.to(F16), sources)
            word = with_half(step.read("vdst", U32), half, "mixhi" in name)
    step.write("vdst", word)
