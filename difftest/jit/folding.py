"""The results that follow from constant operands alone."""

import operator
from collections.abc import Callable, Sequence

from difftest.jit.values import BitPattern, Value

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": operator.rshift,
    "usub.sat": lambda a, b: max(a - b, 0),
    **dict.fromkeys(("zext", "sext", "trunc"), int),
    **{f"icmp {name}": getattr(operator, name) for name in ("eq", "ne")},
    **{f"icmp {sign}{name}": getattr(operator, name) for sign in "su" for name in ("lt", "le", "gt", "ge")},
}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "lshr": 0, "ashr": 0, "mul": 1, "and": -1}
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
_COMMUTING = "add", "or", "xor", "mul", "and"


def is_signed(name: str) -> bool:
    """Whether the operation takes its operands to be so."""
    return name in ("ashr", "sext") or name.startswith("icmp s")


def number_in(value: Value, signed: bool = True) -> int | None:
    bits = value.constant if isinstance(value, BitPattern) else None
    return bits if bits is None or not signed else bits - (bits >> value.bits - 1 << value.bits)


def folded(name: str, kind: type[Value], operands: Sequence[Value]) -> Value | None:
    if name == "select":
        return None if (holds := number_in(operands[0])) is None else operands[1 if holds else 2]
    if name not in _ARITHMETIC:
        return None
    if None not in (numbers := [number_in(each, is_signed(name)) for each in operands]):
        return kind.of(_ARITHMETIC[name](*numbers))
    if name in _NEUTRAL:
        for other, constant in (operands, operands[::-1])[: 1 + (name in _COMMUTING)]:
            if (number := number_in(constant)) == _NEUTRAL[name]:
                return other
            if number is not None and number == _ABSORBING.get(name):
                return constant
    return None
