"""What modifiers and MODE do to a vector instruction's sources and result."""

from collections.abc import Sequence
from typing import Literal, cast

from difftest.isa.targets import Generation
from difftest.jit.floats import F16, F, Float
from difftest.jit.values import I32, U32, Bool, V, Value, bits_of, from_bits, select
from difftest.state import mode
from difftest.state.form import Source
from difftest.state.step import Step

Denormals = Literal["mode", "keep", "flush"]

_SDWA_FIELDS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))  # low bit and width, by selector
_PAD, _SIGN_EXTEND, _PRESERVE = range(3)
_OMOD_FACTORS = {1: 2.0, 2: 4.0, 3: 0.5}


def signed(step: Step, number: int, value: V) -> V:
    """With `abs` and `neg` applied."""
    if not isinstance(value, Float):
        return value
    magnitude = abs(value) if step.flag("abs", number) else value
    return cast(V, -magnitude if step.flag("neg", number) else magnitude)


def admitted(step: Step, value: V, denormals: Denormals = "mode") -> V:
    """A source as arithmetic sees it."""
    if not isinstance(value, Float) or denormals == "keep":
        return value
    return value.flushed() if denormals == "flush" or mode.flushes_input(step.form.mode, type(value)) else value


def finished(step: Step, value: F, sources: Sequence[Value], denormals: Denormals = "mode") -> F:
    """A result as it is written."""
    bits, flushes = step.form.mode, mode.flushes_output(step.form.mode, type(value))
    if isinstance(value, F16) and bits & mode.FP16_OVERFLOW:
        value = select(_overflowed(value, sources), value.largest().with_sign(value.is_negative()), value)
    # Hardware ignores omod where it would have to honour denormals or signed zeros.
    if (omod := step.modifier("omod")) and flushes and not bits & mode.IEEE:
        value = (value * _OMOD_FACTORS[omod]).flushed()
        value = select(value.is_zero(), 0, value)
    if denormals == "flush" or (denormals == "mode" and flushes):
        value = value.flushed()
    if step.modifier("clamp"):
        clamped = select(value > 0, select(value > 1, 1, value), 0)
        nan_to_zero = bits & mode.DX10_CLAMP or step.generation >= Generation.GFX12
        value = clamped if nan_to_zero else select(value.is_nan(), value, clamped)
    return value


def _overflowed(result: Float, sources: Sequence[Value]) -> Bool:
    """A true infinity comes from an infinite source, or from a pole such as 1 / 0."""
    overflowed = result.is_infinite()
    for source in sources:
        if isinstance(source, Float):
            overflowed &= source.is_finite() & ~source.is_zero() if len(sources) == 1 else source.is_finite()
    return overflowed


def _sdwa_field(step: Step, selector: str) -> tuple[int, int]:
    if step.modifier(selector) >= len(_SDWA_FIELDS):
        step.unsupported(f"the reserved {selector} {step.modifier(selector)}")
    return _SDWA_FIELDS[step.modifier(selector)]


def sub_dword(step: Step, number: int, kind: type[V]) -> V:
    role = f"src{number}"
    is_inline_float = step.source(role) is Source.FIXED  # whose bits depend on the type
    word = bits_of(step.read(role, kind)).to(U32) if is_inline_float else step.read(role, U32)
    low, width = _sdwa_field(step, f"{role}_sel")
    return from_bits(kind, (word.view(I32) if step.flag("sext", number) else word).field(low, width))


def placed_sub_dword(step: Step, value: Value) -> U32:
    low, width = _sdwa_field(step, "dst_sel")
    bits, unused = bits_of(value).to(U32), step.modifier("dst_unused")
    if unused == _SIGN_EXTEND:
        return bits.view(I32).field(0, width).view(U32) << low
    placed = bits.field(0, width) << low
    if unused == _PAD or width == 32:
        return placed
    if unused != _PRESERVE:
        step.unsupported(f"the reserved dst_unused {unused}")
    return placed | step.read("vdst", U32) & ~((1 << width) - 1 << low)
