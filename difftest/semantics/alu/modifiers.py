"""What modifiers and MODE do to a vector instruction's sources and result."""

from collections.abc import Callable, Sequence
from typing import Literal, cast

from difftest.jit.control import unless_rare
from difftest.jit.floats import BF16, F32, F, Float, ShortFloat
from difftest.jit.values import I32, U32, V, Value, bits_of, from_bits, select
from difftest.state import mode
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.step import WaveStep

# Whatever MODE says, an instruction may flush all denormals, or keep all, or keep those on one side. The last
# choice obeys MODE, but takes omod even where denormals are kept.
Denormals = Literal["mode", "flush", "keep", "keep sources", "keep result", "scale anyway"]

_SDWA_FIELDS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))  # low bit and width, by selector
_PAD, _SIGN_EXTEND, _PRESERVE = range(3)
_OMOD_FACTORS = {1: 2.0, 2: 4.0, 3: 0.5}


def quiets_nans(step: WaveStep) -> bool:
    return not step.target.ieee_mode or bool(step.form.mode & mode.IEEE)


def source(step: WaveStep, number: int, kind: type[V], high: bool = False) -> V:
    """`high` takes a 16-bit source from the upper half."""
    role = f"src{number}"
    if kind is BF16 and step.source(role) is Origin.FIXED and step.target.f32_inline_for_bf16:
        if not high:
            step.assume(Assumption.BF16_CONSTANT)
        return from_bits(kind, bits_of(step.read(role, F32)) >> 16 * high)
    return step.read(role, kind, high=high)


def signed(step: WaveStep, number: int, value: V) -> V:
    """With `abs` and `neg` applied."""
    if not isinstance(value, Float):
        return value
    magnitude = abs(value) if step.flag("abs", number) else value
    return cast(V, -magnitude if step.flag("neg", number) else magnitude)


def admitted(step: WaveStep, value: V, denormals: Denormals = "mode") -> V:
    """A source as arithmetic sees it."""
    if not isinstance(value, Float) or denormals in ("keep", "keep sources"):
        return value
    return value.flushed() if denormals == "flush" or mode.flushes_input(step.form.mode, type(value)) else value


def written(step: WaveStep, value: F) -> F:
    return value.flushed() if mode.flushes_output(step.form.mode, type(value)) else value


def _omod(step: WaveStep, kind: type[Float], denormals: Denormals) -> int:
    """With an IEEE bit, omod is ignored where denormals or signed zeros have to be honoured."""
    heeds_mode = denormals not in ("flush", "scale anyway")
    is_ignored = quiets_nans(step) or (heeds_mode and not mode.flushes_output(step.form.mode, kind))
    omod = step.modifier("omod")
    return 0 if step.target.ieee_mode and is_ignored else omod


def flushes_result(step: WaveStep, kind: type[Float]) -> bool:
    return mode.flushes_output(step.form.mode, kind) or bool(_omod(step, kind, "mode"))


def unless_tiny(result: F, doubled: Callable[[], F], flushes: bool) -> F:
    """Where results are flushed, they are first rounded to full precision, so fewer reach the least normal number."""
    if not flushes:
        return result
    least = result.with_bits(1 << result.fraction_bits)

    def mended() -> F:
        is_tiny = (abs(result) == least) & (abs(doubled()) < least * 2)
        return select(is_tiny, result.of(0).with_sign(result.is_negative()), result)

    return unless_rare(result, abs(result) == least, mended)


def finished(step: WaveStep, value: F, sources: Sequence[Value], denormals: Denormals = "mode") -> F:
    """A result as it is written."""
    flushes = denormals == "flush" or mode.flushes_output(step.form.mode, type(value))
    if flushes and denormals not in ("keep", "keep result"):
        value = value.flushed()
    saturates = isinstance(value, ShortFloat) and step.form.mode & mode.FP16_OVERFLOW
    if saturates:
        value = saturated(value, sources)
    if omod := _omod(step, type(value), denormals):
        scaled = _scaled(value, _OMOD_FACTORS[omod])
        value = saturated(scaled, [value]) if saturates else scaled
    if step.modifier("clamp"):
        clamped = select(value > 0, select(value > 1, 1, value), 0)
        nan_to_zero = step.form.mode & mode.DX10_CLAMP or not step.target.ieee_mode
        value = clamped if nan_to_zero else select(value.is_nan(), value, clamped)
    return value


def _scaled(value: F, factor: float) -> F:
    """A zero or denormal gives +0. What halving would make denormal gives a zero of its sign."""
    exponent = value.exponent_field
    scaled = select((exponent == 1) & (factor < 1), value.of(0).with_sign(value.is_negative()), value * factor)
    return select(exponent == 0, 0, select(value.is_finite(), scaled, value))


def saturated(result: F, sources: Sequence[Value]) -> F:
    """Only an infinite source gives an infinity; even 1 / 0 does not."""
    overflowed = result.is_infinite()
    for value in sources:
        if isinstance(value, Float):
            overflowed &= ~value.is_infinite()
    return select(overflowed, result.largest().with_sign(result.is_negative()), result)


def _sdwa_field(step: WaveStep, selector: str) -> tuple[int, int]:
    if step.modifier(selector) >= len(_SDWA_FIELDS):
        step.unsupported(f"the reserved {selector} {step.modifier(selector)}")
    return _SDWA_FIELDS[step.modifier(selector)]


def sub_dword(step: WaveStep, number: int, kind: type[V]) -> V:
    role = f"src{number}"
    is_inline_float = step.source(role) is Origin.FIXED  # whose bits depend on the type
    word = bits_of(step.read(role, kind)).to(U32) if is_inline_float else step.read(role, U32)
    low, width = _sdwa_field(step, f"{role}_sel")
    return from_bits(kind, (word.view(I32) if step.flag("sext", number) else word).field(low, width))


def placed_sub_dword(step: WaveStep, value: Value) -> U32:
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
