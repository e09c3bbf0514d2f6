"""Comparisons, and the scalar instructions that take a 16-bit immediate."""

import operator
from collections.abc import Callable
from typing import Any

from difftest.jit.floats import F
from difftest.jit.values import I16, I32, U16, U32, Bool, Int, N, V, bits_of, select
from difftest.semantics.alu.integer import add_overflowing
from difftest.semantics.alu.operands import Fn, scalar, vector
from difftest.semantics.facts import Action, Implicit
from difftest.semantics.registry import instruction
from difftest.state.step import WaveStep

Predicate = Callable[[Any, Any], Any]

_ORDERS: dict[str, Predicate] = {name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ge")}
_CONSTANTS: dict[str, Predicate] = {"f": lambda a, b: Bool.of(0), "{t,tru}": lambda a, b: Bool.of(1)}
_INTEGER = _ORDERS | _CONSTANTS | {"{ne,lg}": operator.ne}
_ORDERED: dict[str, Predicate] = _ORDERS | {"lg": lambda a, b: (a < b) | (a > b)}
_UNORDERED: dict[str, Predicate] = {
    f"n{name}": lambda a, b, holds=holds: ~holds(a, b)  # type: ignore[misc]
    for name, holds in _ORDERED.items()
}
_NAN_TESTS: dict[str, Predicate] = {
    "u": lambda a, b: a.is_nan() | b.is_nan(),
    "o": lambda a, b: ~(a.is_nan() | b.is_nan()),
}


def _vector_comparison(pattern: str, **options: Any) -> Callable[[Fn], Fn]:
    plain, to_exec = vector(f"v_cmp_{pattern}", **options), vector(f"v_cmpx_{pattern}", writes=Implicit.EXEC, **options)
    return lambda function: plain(to_exec(function))


def _define_comparison(name: str, types: str, holds: Predicate) -> None:
    # `clamp` makes a comparison signal on NaN, and exceptions are not modelled.
    @_vector_comparison(f"{name}_{types}")
    @scalar(f"s_cmp_{name}_{types}")
    def compare(a: V, b: V, *, clamp: bool) -> Bool:
        return Bool.of(holds(a, b))


def _define_immediate_comparison(name: str, holds: Predicate) -> None:
    @instruction(f"s_cmpk_{name}_{{i32,u32}}", "simm16", action=Action.COMPARE, writes=Implicit.SCC)
    def compare(step: WaveStep) -> None:
        short, kind = (I16, I32) if step.form.name.endswith("i32") else (U16, U32)
        value: Int = step.read("src0", kind)
        step.scc = holds(value, step.immediate("simm16").to(short).to(kind))


for _name, _holds in _INTEGER.items():
    _define_comparison(_name, "{i,u}{16,32,64}", _holds)
    _define_immediate_comparison(_name, _holds)
for _name, _holds in (_ORDERED | _UNORDERED | _NAN_TESTS | _CONSTANTS).items():
    _define_comparison(_name, "f{16,32,64}", _holds)


def _class_of(value: F) -> U32:
    """Signalling and quiet NaN; then infinity, normal, denormal and zero, negative, and in reverse order positive."""
    size = select(value.is_zero(), 0, select(value.is_denormal(), 1, value.is_infinite().to(U32) + 2))
    return select(value.is_nan(), (~value.is_signalling()).to(U32), select(value.is_negative(), 5 - size, size + 6))


@_vector_comparison("class_{f32,f64}", denormals="keep")
def in_class(value: F, classes: U32) -> Bool:
    return classes.bit(_class_of(value))


@_vector_comparison("class_f16", denormals="keep")
def in_class_half(value: F, classes: U16) -> Bool:
    return in_class(value, bits_of(classes).to(U32))


@scalar("s_bitcmp1_{b32,b64}")
def bit_is_set(value: N, position: U32) -> Bool:
    return value.bit(position)


@scalar("s_bitcmp0_{b32,b64}")
def bit_is_clear(value: N, position: U32) -> Bool:
    return ~value.bit(position)


def signed_immediate(step: WaveStep) -> I32:
    return step.immediate("simm16").to(I16).to(I32)


@instruction("s_movk_i32", "simm16")
def move_immediate(step: WaveStep) -> None:
    step.write("sdst", signed_immediate(step))


@instruction("s_cmovk_i32", "simm16", reads=Implicit.SCC | Implicit.DESTINATION)
def move_immediate_if(step: WaveStep) -> None:
    step.write("sdst", select(step.scc, signed_immediate(step), step.read("sdst", I32)))


@instruction("s_addk_i32 s_addk_co_i32", "simm16", action=Action.ADD, reads=Implicit.DESTINATION, writes=Implicit.SCC)
def add_immediate(step: WaveStep) -> None:
    total, overflowed = add_overflowing(step.read("sdst", I32), signed_immediate(step))
    step.write("sdst", total)
    step.scc = overflowed


@instruction("s_mulk_i32", "simm16", reads=Implicit.DESTINATION)
def multiply_immediate(step: WaveStep) -> None:
    step.write("sdst", step.read("sdst", I32) * signed_immediate(step))
