"""The lane language's floats: IEEE 754 with denormals, and with the GPU's NaNs whatever the host or LLVM would give.

An operation returns its first NaN operand, made quiet. An invalid one, such as 0 * inf, returns the quiet NaN with the
sign set, even as the product of an FMA whose addend is a NaN. Flushing denormals is up to the caller.
"""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from difftest.jit.builder import builder, setting
from difftest.jit.control import unless_rare
from difftest.jit.pointers import stack
from difftest.jit.values import I32, I64, U16, U32, UNSIGNED, Bool, Int, V, Value, bits_of, select

F = TypeVar("F", bound="Float")


class Rounding(IntEnum):
    """Numbered as in the MODE register."""

    NEAREST = 0
    UP = 1
    DOWN = 2
    TO_ZERO = 3


_LLVM_ROUNDING = {Rounding.TO_ZERO: "0", Rounding.NEAREST: "1", Rounding.UP: "2", Rounding.DOWN: "3"}
_rounding: ContextVar[Rounding] = ContextVar("rounding", default=Rounding.NEAREST)
_quieting = ContextVar("quieting", default=True)


def rounding(direction: Rounding) -> AbstractContextManager[object]:
    return setting(_rounding, direction)


def current_rounding() -> Rounding:
    return _rounding.get()


def quieting(is_on: bool) -> AbstractContextManager[object]:
    """With this off, arithmetic passes a signalling NaN on as it is."""
    return setting(_quieting, is_on)


class Precision(NamedTuple):
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float


class Rounder:
    """Every operation and conversion that may round goes through the one in force. This one is IEEE 754's."""

    def computed(self, name: str, first: F, *others: F) -> F:
        return first._compute(name, *others)

    def converted(self, value: "Float", kind: type[V]) -> V:
        return kind.converted(value)

    def before_narrowing(self, value: F, precision: Precision) -> F:
        """For a format that the caller rounds to by itself."""
        return value


_rounder = ContextVar("rounder", default=Rounder())  # noqa: B039 (it has no state)


def rounded_by(chosen: Rounder) -> AbstractContextManager[object]:
    return setting(_rounder, chosen)


def rounder() -> Rounder:
    return _rounder.get()


def _pinned(value: V) -> V:
    """LLVM takes arithmetic to be free of the rounding mode, and only a volatile access keeps it in its place."""
    place = stack(value.lanes * value.bits // 8)
    place.store(value, volatile=True)
    return place.load(type(value), value.lanes, volatile=True)


def _rounded(operation: Callable[..., V], *operands: Value) -> V:
    if _rounding.get() is Rounding.NEAREST:
        return operation(*operands)
    builder().call("void", "llvm.set.rounding", ("i32", _LLVM_ROUNDING[_rounding.get()]))
    result = _pinned(operation(*map(_pinned, operands)))
    builder().call("void", "llvm.set.rounding", ("i32", _LLVM_ROUNDING[Rounding.NEAREST]))
    return result


def _rounded_cast(value: Value, opcode: str, kind: type[V]) -> V:
    result: V = _rounded(lambda pinned: pinned.cast(opcode, kind), value)
    return result


def _arithmetic(name: str) -> Callable[[F, F | float], F]:
    return lambda left, right: left._operate(name, right)


def _comparison(predicate: str) -> Callable[[F, F | float], Bool]:
    return lambda left, right: left._ordered(predicate, right)


class Float(Value):
    fraction_bits: ClassVar[int]

    __add__ = _arithmetic("fadd")
    __sub__ = _arithmetic("fsub")
    __mul__ = _arithmetic("fmul")
    __truediv__ = _arithmetic("fdiv")

    __eq__ = _comparison("oeq")  # type: ignore[assignment]
    __ne__ = _comparison("une")  # type: ignore[assignment]
    __lt__ = _comparison("olt")
    __le__ = _comparison("ole")
    __gt__ = _comparison("ogt")
    __ge__ = _comparison("oge")

    @classmethod
    def bias(cls) -> int:
        return (1 << cls.bits - cls.fraction_bits - 2) - 1

    @classmethod
    def precision(cls) -> Precision:
        return Precision(cls.fraction_bits, 1 - cls.bias(), (2 - 2.0**-cls.fraction_bits) * 2.0 ** cls.bias())

    @classmethod
    def sign_bit(cls) -> int:
        return 1 << cls.bits - 1

    @classmethod
    def quiet_bit(cls) -> int:
        return 1 << cls.fraction_bits - 1

    @classmethod
    def infinity_bits(cls) -> int:
        return cls.sign_bit() - (1 << cls.fraction_bits)

    @classmethod
    def with_bits(cls, bits: int) -> Self:
        return UNSIGNED[cls.bits].of(bits).view(cls)

    @classmethod
    def invalid(cls) -> Self:
        return cls.with_bits(cls.sign_bit() | cls.infinity_bits() | cls.quiet_bit())

    @classmethod
    def largest(cls) -> Self:
        return cls.with_bits(cls.infinity_bits() - 1)

    @property
    def magnitude_bits(self) -> Int:
        return bits_of(self) & self.sign_bit() - 1

    @property
    def exponent_field(self) -> I32:
        return (self.magnitude_bits >> self.fraction_bits).to(I32)

    def to(self, kind: type[V]) -> V:
        return self if isinstance(self, kind) else rounder().converted(self, kind)

    def is_negative(self) -> Bool:
        """Whether the sign bit is set."""
        return bits_of(self) >= self.sign_bit()

    def is_nan(self) -> Bool:
        return self.magnitude_bits > self.infinity_bits()

    def is_signalling(self) -> Bool:
        return self.is_nan() & (bits_of(self) & self.quiet_bit() == 0)

    def is_infinite(self) -> Bool:
        return self.magnitude_bits == self.infinity_bits()

    def is_finite(self) -> Bool:
        return self.magnitude_bits < self.infinity_bits()

    def is_zero(self) -> Bool:
        return self.magnitude_bits == 0

    def is_denormal(self) -> Bool:
        return self.magnitude_bits - 1 < (1 << self.fraction_bits) - 1

    def quieted(self) -> Self:
        """For a NaN."""
        return (bits_of(self) | self.quiet_bit()).view(type(self))

    def propagated(self) -> Self:
        """As arithmetic that leaves it unchanged would return it."""
        return select(self.is_nan(), self.quieted(), self) if _quieting.get() else self

    def flushed(self) -> Self:
        """A denormal becomes a zero of its sign."""
        bits = bits_of(self)
        return select(bits & self.infinity_bits() == 0, bits & self.sign_bit(), bits).view(type(self))

    def with_sign(self, negative: Bool) -> Self:
        return (self.magnitude_bits | select(negative, UNSIGNED[self.bits].of(self.sign_bit()), 0)).view(type(self))

    def __neg__(self) -> Self:
        return (bits_of(self) ^ self.sign_bit()).view(type(self))

    def __abs__(self) -> Self:
        return self.magnitude_bits.view(type(self))

    def or_nan_of(self, *operands: Self, operation: str | None = None) -> Self:
        """This result, with the NaN that its operands call for wherever it is a NaN."""

        def mended() -> Any:
            nan = self.invalid()
            for operand in reversed(operands):
                nan = select(operand.is_nan(), operand.quieted() if _quieting.get() else operand, nan)
            if operation == "fma":
                a, b, _ = operands
                nan = select((a.is_zero() & b.is_infinite()) | (a.is_infinite() & b.is_zero()), self.invalid(), nan)
            return select(self.is_nan(), nan, self)

        return unless_rare(self, self.is_nan(), mended, nans_from=operands if operation else ())

    def _compute(self, name: str, *others: Self) -> Self:
        """Rounded, but with any NaN."""
        raise NotImplementedError

    def _operate(self, name: str, *others: Self | float) -> Self:
        operands = [self.of(other) for other in others]
        return rounder().computed(name, self, *operands).or_nan_of(self, *operands, operation=name)

    def _ordered(self, predicate: str, other: Self | float) -> Bool:
        return self._compare(f"fcmp {predicate}", other)

    def __rtruediv__(self, other: float) -> Self:
        return self.of(other) / self

    def fma(self, factor: Self | float, addend: Self | float) -> Self:
        return self._operate("fma", factor, addend)

    def sqrt(self) -> Self:
        return self._operate("sqrt")

    def floor(self) -> Self:
        return self._operate("floor")

    def ceil(self) -> Self:
        return self._operate("ceil")

    def trunc(self) -> Self:
        return self._operate("trunc")

    def round_even(self) -> Self:
        return self._operate("roundeven")


class HostFloat(Float):
    """A format that the host computes in."""

    @classmethod
    def literal(cls, number: float) -> str:
        exact = struct.unpack("f", struct.pack("f", number))[0] if cls.bits == 32 else float(number)
        return f"0x{struct.pack('>d', exact).hex()}"

    @classmethod
    def converted(cls, value: Value) -> Self:
        """Rounds once. A NaN keeps its sign and the top of its payload, and becomes quiet."""
        if isinstance(value, ShortFloat):
            return value.widened().to(cls)
        if isinstance(value, Float):
            return _rounded_cast(value, "fpext" if value.bits < cls.bits else "fptrunc", cls)
        if isinstance(value, Int) and value.signed:
            return _rounded_cast(value, "sitofp", cls)
        # Without AVX-512 this is a subtraction, which makes 0 negative when rounding down.
        result = _rounded_cast(value, "uitofp", cls)
        return result.magnitude_bits.view(cls) if _rounding.get() is Rounding.DOWN else result

    def saturated(self, kind: type[V]) -> V:
        assert issubclass(kind, Int)
        low, high = kind.limits()
        # LLVM's own saturating conversion goes lane by lane.
        too_high = self >= high + 1
        safe = select(too_high | self.is_nan(), 0, select(self < low, low, self))
        return select(too_high, high, safe.cast("fptosi" if kind.signed else "fptoui", kind))

    def is_nan(self) -> Bool:
        return self._ordered("uno", self)

    def unchecked(self, name: str, *others: Self | float) -> Self:
        """An operation whose NaNs are the host's: for long sums that settle them once, with `or_nan_of`."""
        if name in ("fadd", "fsub", "fmul", "fdiv"):
            return self._binary(name, *others)
        return self.intrinsic(name, self, *map(self.of, others))

    def _compute(self, name: str, *others: Self) -> Self:
        result: Self = _rounded(lambda first, *rest: first.unchecked(name, *rest), self, *others)
        return result

    def two_sum(self, other: Self) -> tuple[Self, Self]:
        """The sum and its exact error, by Knuth's method."""
        total = self._compute("fadd", other)
        share = total.unchecked("fsub", self)
        error = self.unchecked("fsub", total.unchecked("fsub", share)).unchecked("fadd", other.unchecked("fsub", share))
        return total, error

    def add_to_odd(self, other: Self) -> Self:
        """The sum, rounded to odd."""
        if _rounding.get() is not Rounding.NEAREST:  # rounding twice in one direction does no harm
            return self._compute("fadd", other)
        total, error = self.two_sum(other)
        toward_zero = bits_of(total) - ((bits_of(error) ^ bits_of(total)) >> self.bits - 1)
        return select(total.is_finite() & (error != error.of(0)), (toward_zero | 1).view(type(self)), total)


class F32(HostFloat):
    element, bits, fraction_bits = "float", 32, 23


class F64(HostFloat):
    element, bits, fraction_bits = "double", 64, 52

    def to_odd(self) -> F32:
        """Rounded to odd, so that rounding it again to a shorter format equals rounding once."""
        with rounding(Rounding.NEAREST):
            nearest = self.to(F32)
        back = nearest.to(F64)
        toward_zero = nearest.view(U32) - (abs(back) > abs(self)).to(U32)
        return (toward_zero | ((back != self) & ~self.is_nan()).to(U32)).view(F32)


class ShortFloat(Float):
    """A 16-bit format. It is held as bits, and computed in a wider one where that rounds the same."""

    element, bits = "i16", 16

    def widened(self) -> F32:
        raise NotImplementedError

    @classmethod
    def narrowed(cls, value: F32) -> Self:
        raise NotImplementedError

    @classmethod
    def converted(cls, value: Value) -> Self:
        if isinstance(value, Int) and value.bits > 16:
            value = value.to(F64)
        return cls.narrowed(value.to_odd() if isinstance(value, F64) else value.to(F32))

    def saturated(self, kind: type[V]) -> V:
        return self.widened().saturated(kind)

    def _ordered(self, predicate: str, other: Self | float) -> Bool:
        return self.widened()._ordered(predicate, self.of(other).widened())

    @classmethod
    def fused(cls, a: F32, b: F32, c: F32) -> Self:
        """a * b + c rounded once, with any NaN."""
        return a.to(F64).unchecked("fmul", b.to(F64)).add_to_odd(c.to(F64)).to(cls)

    def _compute(self, name: str, *others: Self) -> Self:
        operands = [other.widened() for other in others]
        if name == "fma":
            return self.fused(self.widened(), *operands)
        return self.narrowed(self.widened()._compute(name, *operands))


class _Half(Value):
    element, bits = "half", 16


class F16(ShortFloat):
    fraction_bits = 10

    @classmethod
    def literal(cls, number: float) -> str:
        return str(int.from_bytes(struct.pack("<e", number), "little"))

    def widened(self) -> F32:
        return self.view(_Half).cast("fpext", F32)

    @classmethod
    def narrowed(cls, value: F32) -> Self:
        return _rounded_cast(value, "fptrunc", _Half).view(cls)

    def _compute(self, name: str, *others: Self) -> Self:
        if name != "fma":
            return super()._compute(name, *others)
        factor, addend = (other.widened() for other in others)
        return self.narrowed(self.widened().unchecked("fmul", factor).add_to_odd(addend))  # f32 holds the product


class BF16(ShortFloat):
    fraction_bits = 7

    @classmethod
    def literal(cls, number: float) -> str:
        """Truncates, as the GPU does for its inline constants."""
        return str(int.from_bytes(struct.pack("<f", number), "little") >> 16)

    def widened(self) -> F32:
        return (self.view(U16).to(U32) << 16).view(F32)

    @classmethod
    def narrowed(cls, value: F32) -> Self:
        bits = value.view(U32)
        increment = {
            Rounding.NEAREST: lambda: bits.field(16, 1) + 0x7FFF,
            Rounding.UP: lambda: (~value.is_negative()).to(U32) * 0xFFFF,
            Rounding.DOWN: lambda: value.is_negative().to(U32) * 0xFFFF,
            Rounding.TO_ZERO: lambda: U32.of(0),
        }[_rounding.get()]()
        return (select(value.is_nan(), value.quieted().view(U32), bits + increment) >> 16).to(U16).view(cls)


def power_of_two(exponent: I32) -> F64:
    """For exponents from -1022 to 1023."""
    return ((exponent.to(I64) + 1023) << 52).view(F64)


def ldexp(value: F, exponent: I32) -> F:
    """value * 2 ** exponent, rounded once."""
    if not isinstance(value, F64):
        exact = value.to(F64).unchecked("fmul", power_of_two(exponent.max(-400).min(400)))
        return exact.to(type(value)).or_nan_of(value)
    fraction, own = frexp(value.to(F64))
    total = (own + exponent.max(-4000).min(4000)).max(-2000).min(2000)
    # The first product is exact, so only the last can round.
    return (fraction * power_of_two(total >> 1) * power_of_two(total - (total >> 1))).to(type(value))


def frexp(value: F) -> tuple[F, I32]:
    """A fraction in [0.5, 1) and its exponent. Zero, infinity and NaN are their own fraction, with exponent 0."""
    kind = type(value)
    magnitude = value.magnitude_bits
    lift = (magnitude.leading_zeros().to(I32) - (kind.bits - 1 - kind.fraction_bits)).max(0)
    digits = (magnitude << lift) & (1 << kind.fraction_bits) - 1
    fraction = (digits | kind.bias() - 1 << kind.fraction_bits).view(kind).with_sign(value.is_negative())
    exponent = value.exponent_field.max(1) - lift - (kind.bias() - 1)
    ordinary = value.is_finite() & ~value.is_zero()
    return select(ordinary, fraction, value), select(ordinary, exponent, 0)
