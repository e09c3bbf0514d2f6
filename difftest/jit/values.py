"""The lane language's booleans and integers. An operation on them emits IR and returns the result's handle.

A value is either uniform or has one element for each lane; a uniform operand is spread to match the other.
No operation has an undefined result.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from difftest.jit.builder import builder

V = TypeVar("V", bound="Value")
N = TypeVar("N", bound="Int")


class Value:
    element: ClassVar[str]  # the IR type of one lane
    bits: ClassVar[int]

    def __init__(self, ir: str, lanes: int = 1) -> None:
        self.ir = ir
        self.lanes = lanes
        self.ir_type = self.type_of(lanes)
        self.typed = f"{self.ir_type} {ir}"

    def __bool__(self) -> NoReturn:
        raise TypeError("a lane value is only known at run time: use select() or when()")

    @classmethod
    def type_of(cls, lanes: int) -> str:
        return cls.element if lanes == 1 else f"<{lanes} x {cls.element}>"

    @classmethod
    def literal(cls, number: Any) -> str:
        return str(int(number) & ((1 << cls.bits) - 1))

    @classmethod
    def of(cls, value: "Self | float") -> Self:
        if not isinstance(value, Value):
            return cls(cls.literal(value))
        if type(value) is not cls:
            raise TypeError(f"expected {cls.__name__}, got {type(value).__name__}")
        return value

    @classmethod
    def each(cls, numbers: Iterable[float]) -> Self:
        """A constant with one number for each lane."""
        literals = list(map(cls.literal, numbers))
        elements = f", {cls.element} ".join(literals)
        return cls(literals[0] if len(literals) == 1 else f"<{cls.element} {elements}>", len(literals))

    @classmethod
    def computed(cls, expression: str, lanes: int) -> Self:
        return cls(builder().compute(expression), lanes)

    @classmethod
    def intrinsic(cls, name: str, *operands: "Value", flags: Sequence[tuple[str, str]] = ()) -> Self:
        def emit(*given: Value) -> Any:
            given = matched(*given)
            lanes = given[0].lanes
            element = {"float": "f32", "double": "f64"}.get(cls.element, cls.element)
            overload = element if lanes == 1 else f"v{lanes}{element}"
            arguments = [(operand.ir_type, operand.ir) for operand in given]
            return cls(builder().call(cls.type_of(lanes), f"llvm.{name}.{overload}", *arguments, *flags), lanes)

        return _lanewise(name, cls, emit, *operands)

    def spread(self, lanes: int) -> Self:
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot match {self.lanes} lanes with {lanes}")
        if self.ir.startswith("%"):
            single = f"<1 x {self.element}>"
            first = f"{single} {builder().compute(f'insertelement {single} poison, {self.typed}, i32 0')}"
            result = self.computed(f"shufflevector {first}, {single} poison, <{lanes} x i32> zeroinitializer", lanes)
        else:
            result = type(self)(f"splat ({self.typed})", lanes)
        builder().simplifier.spread(self, result)
        return result

    def view(self, kind: type[V]) -> V:
        """The same bits as another type. Across widths, lanes split or merge, low part first."""
        lanes = self.lanes * self.bits // kind.bits
        if kind.element == self.element:
            return kind(self.ir, lanes)
        if lanes == self.lanes:
            return self.cast("bitcast", kind)
        return kind.computed(f"bitcast {self.typed} to {kind.type_of(lanes)}", lanes)

    def to(self, kind: type[V]) -> V:
        """The same number as another type: see each type's `converted`."""
        return self if isinstance(self, kind) else kind.converted(self)

    @classmethod
    def converted(cls, value: "Value") -> Self:
        raise TypeError(f"no conversion from {type(value).__name__} to {cls.__name__}")

    def saturated(self, kind: type[V]) -> V:
        """The nearest value that an integer type holds."""
        raise TypeError(f"no conversion from {type(self).__name__} to {kind.__name__}")

    def cast(self, opcode: str, kind: type[V]) -> V:
        def emit(value: Value) -> V:
            return kind.computed(f"{opcode} {value.typed} to {kind.type_of(value.lanes)}", value.lanes)

        return _lanewise(opcode, kind, emit, self)

    def lane(self, index: "Int | int") -> Self:
        """One lane as a uniform value. The index wraps."""
        if self.lanes == 1:
            return self
        position = U32.of(index % self.lanes) if isinstance(index, int) else index & (self.lanes - 1)
        element = self.computed(f"extractelement {self.typed}, {position.typed}", 1)
        return self.of(builder().simplifier.lane(self, position, element))

    def shuffle(self, sources: Iterable[int], other: Self | None = None) -> Self:
        """Lane i of the result is lane sources[i] of this value followed by `other`."""
        order = U32.each(sources)
        if self.lanes == 1:
            return self.spread(order.lanes)
        second = f"{self.ir_type} poison" if other is None else other.spread(self.lanes).typed
        return self.computed(f"shufflevector {self.typed}, {second}, <{order.lanes} x i32> {order.ir}", order.lanes)

    def permuted(self, sources: "Int") -> Self:
        """Lane i of the result is lane sources[i], which wraps. It is quick if the value fills one host register."""
        result, sources = f"{self.type_of(sources.lanes)} poison", sources & self.lanes - 1
        for lane in range(sources.lanes):
            element = builder().compute(f"extractelement {self.typed}, {sources.lane(lane).typed}")
            moved = self.computed(f"insertelement {result}, {self.element} {element}, i32 {lane}", sources.lanes)
            result = moved.typed
        return moved

    def _binary(self, opcode: str, other: "Self | float") -> Self:
        return _operation(opcode, type(self), self, self.of(other))

    def _compare(self, predicate: str, other: "Self | float") -> "Bool":
        return _operation(predicate, Bool, self, self.of(other))


def _lanewise(name: str, kind: type[V], emit: Callable[..., V], *operands: Value) -> V:
    result: V = builder().simplifier.apply(name, kind, emit, operands)
    return result


def _operation(opcode: str, kind: type[V], *operands: Value) -> V:
    def emit(left: Value, right: Value) -> V:
        if left.lanes != right.lanes:
            left, right = matched(left, right)
        return kind.computed(f"{opcode} {left.typed}, {right.ir}", left.lanes)

    return _lanewise(opcode, kind, emit, *operands)


def _most_lanes(values: Sequence[Value]) -> int:
    return max([value.lanes for value in values])


def matched(*values: Value) -> tuple[Any, ...]:
    lanes = _most_lanes(values)
    return tuple([value.spread(lanes) for value in values])


def _operator(opcode: str) -> Callable[[V, V | int], V]:
    return lambda left, right: left._binary(opcode, right)


class BitPattern(Value):
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")

    @property
    def constant(self) -> int | None:
        """Its bits, if it is a literal."""
        return int(self.ir) if self.ir.isdigit() else None

    def __invert__(self) -> Self:
        return self._binary("xor", -1)


class _Fenced(Value):
    """LLVM's one fence for a value takes only floats."""

    element, bits = "float", 32


class Bool(BitPattern):
    element, bits = "i1", 1

    @staticmethod
    def from_mask(mask: "Int", lanes: int) -> "Bool":
        if (known := builder().simplifier.lanes_of(mask, lanes)) is not None:
            return Bool.of(known)
        if builder().has_mask_registers:
            return mask.to(UNSIGNED[lanes]).view(Bool)
        words = mask.to(UNSIGNED[max(lanes, 32)]).view(U32).shuffle(lane // 32 for lane in range(lanes))
        return words & U32.each(1 << lane % 32 for lane in range(lanes)) != 0

    def shuffle(self, sources: Iterable[int], other: Self | None = None) -> Self:
        """By way of dwords: without AVX-512, LLVM moves single bits one at a time."""
        moved = self.to(U32).shuffle(sources, None if other is None else other.to(U32))
        return self.of(moved != 0)  # type: ignore[arg-type]

    def mask(self) -> "U64":
        """Bit i is lane i."""
        return U64.of(builder().simplifier.gathered(self, self._packed()))

    def _packed(self) -> "U64":
        if self.lanes == 64 and not builder().has_mask_registers:
            # LLVM gathers so many bits one at a time, unless all that it can see is that they are the signs of bytes.
            hidden = _Fenced.intrinsic("arithmetic.fence", self.cast("sext", I8).view(_Fenced))
            return (hidden.view(I8) < 0).view(U64)
        return (self if self.lanes == 1 else self.view(UNSIGNED[self.lanes])).to(U64)

    def any(self) -> "Bool":
        if self.lanes == 1:
            return self
        packed = builder().compute(f"bitcast {self.typed} to i{self.lanes}")
        return Bool.computed(f"icmp ne i{self.lanes} {packed}, 0", 1)

    def all(self) -> "Bool":
        return ~(~self).any()


def _ordering(predicate: str) -> Callable[[N, N | int], Bool]:
    return lambda left, right: left._compare(f"icmp {left._sign}{predicate}", right)


class Int(BitPattern):
    signed: ClassVar[bool] = False

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = __rmul__ = _operator("mul")

    __lt__ = _ordering("lt")
    __le__ = _ordering("le")
    __gt__ = _ordering("gt")
    __ge__ = _ordering("ge")

    @classmethod
    def limits(cls) -> tuple[int, int]:
        return (-(1 << cls.bits - 1), (1 << cls.bits - 1) - 1) if cls.signed else (0, (1 << cls.bits) - 1)

    @classmethod
    def converted(cls, value: Value) -> Self:
        """An integer wraps, or extends by its own sign. A float truncates and saturates, and NaN gives 0."""
        if not isinstance(value, BitPattern):
            return value.saturated(cls)
        if value.bits == cls.bits:
            return value.view(cls)
        if value.bits > cls.bits:
            return value.cast("trunc", cls)
        return value.cast("sext" if isinstance(value, Int) and value.signed else "zext", cls)

    def saturated(self, kind: type[V]) -> V:
        assert issubclass(kind, Int)
        (low, high), (own_low, own_high) = kind.limits(), self.limits()
        return self.max(max(low, own_low)).min(min(high, own_high)).to(kind)

    def __rsub__(self, other: int) -> Self:
        return self.of(other) - self

    def __neg__(self) -> Self:
        return 0 - self

    def __abs__(self) -> Self:
        return self.max(-self)

    def _shift_count(self, count: "Int | int") -> Self:
        """Counts wrap at the width, as they do on the GPU."""
        return self.of(count % self.bits) if isinstance(count, int) else count.to(type(self)) & (self.bits - 1)

    def __lshift__(self, count: "Int | int") -> Self:
        return self._binary("shl", self._shift_count(count))

    def __rshift__(self, count: "Int | int") -> Self:
        return self._binary("ashr" if self.signed else "lshr", self._shift_count(count))

    def __rlshift__(self, value: int) -> Self:
        return self.of(value) << self

    def __floordiv__(self, divisor: Self | int) -> Self:
        """Unsigned only. A divisor of 0 counts as 1."""
        assert not self.signed
        return self._binary("udiv", self.of(divisor).max(1))

    def __mod__(self, divisor: Self | int) -> Self:
        return self - self // divisor * divisor

    def __eq__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("icmp eq", other)

    def __ne__(self, other: Self | int) -> Bool:  # type: ignore[override]
        return self._compare("icmp ne", other)

    @property
    def _sign(self) -> str:
        return "s" if self.signed else "u"

    def min(self, other: Self | int) -> Self:
        return self.intrinsic(f"{self._sign}min", self, self.of(other))

    def max(self, other: Self | int) -> Self:
        return self.intrinsic(f"{self._sign}max", self, self.of(other))

    def greatest(self) -> Self:
        """Of its lanes."""
        function = f"llvm.vector.reduce.{self._sign}max.v{self.lanes}{self.element}"
        return type(self)(builder().call(self.element, function, (self.ir_type, self.ir)))

    def saturating_add(self, other: Self | int) -> Self:
        return self.intrinsic(f"{self._sign}add.sat", self, self.of(other))

    def saturating_sub(self, other: Self | int) -> Self:
        return self.intrinsic(f"{self._sign}sub.sat", self, self.of(other))

    def count_ones(self) -> Self:
        return self.intrinsic("ctpop", self)

    def leading_zeros(self) -> Self:
        return self.intrinsic("ctlz", self, flags=[("i1", "false")])

    def trailing_zeros(self) -> Self:
        return self.intrinsic("cttz", self, flags=[("i1", "false")])

    def reversed_bits(self) -> Self:
        return self.intrinsic("bitreverse", self)

    def bit(self, position: "Int | int") -> Bool:
        return (self >> position) & 1 != 0

    def field(self, low: int, width: int) -> Self:
        """Extended by this type's sign."""
        return (self << self.bits - low - width) >> self.bits - width


class U8(Int):
    element, bits = "i8", 8


class I8(Int):
    element, bits, signed = "i8", 8, True


class U16(Int):
    element, bits = "i16", 16


class I16(Int):
    element, bits, signed = "i16", 16, True


class U32(Int):
    element, bits = "i32", 32


class I32(Int):
    element, bits, signed = "i32", 32, True


class U64(Int):
    element, bits = "i64", 64


class I64(Int):
    element, bits, signed = "i64", 64, True


UNSIGNED: dict[int, type[Int]] = {8: U8, 16: U16, 32: U32, 64: U64}
SIGNED: dict[int, type[Int]] = {8: I8, 16: I16, 32: I32, 64: I64}


def select(condition: Bool, chosen: V | float, otherwise: V | float) -> V:
    """At least one of the choices must be a lane value, which gives the type."""
    typed: Any = chosen if isinstance(chosen, Value) else otherwise

    def emit(*given: Value) -> Any:
        return typed.computed(f"select {', '.join(each.typed for each in matched(*given))}", _most_lanes(given))

    result: V = _lanewise("select", type(typed), emit, condition, typed.of(chosen), typed.of(otherwise))
    return result


def pair(low: Int, high: Int) -> Any:
    """The unsigned integer of twice the width that has these halves."""
    narrow, wide = UNSIGNED[low.bits], UNSIGNED[2 * low.bits]
    return _lanewise("pair", wide, lambda a, b: a.to(wide) | b.to(wide) << a.bits, low.view(narrow), high.to(narrow))


def split(value: Int) -> list[U32]:
    """Its dwords, low one first."""
    dwords = [(value >> shift if shift else value).to(U32) for shift in range(0, value.bits, 32)]
    builder().simplifier.split(value, dwords)
    return dwords


def bits_of(value: Value) -> Int:
    return value.view(UNSIGNED[value.bits])


def from_bits(kind: type[V], bits: Int) -> V:
    """The low bits of an integer, as a value of any type."""
    return bits.to(UNSIGNED[kind.bits]).view(kind)
