"""Makes instructions of functions from values to a value. Operand fetch, modifiers and EXEC are here, once for all.

A function's signature says what to fetch:

- Positional parameters are src0, src1 and src2, by their annotated types. One named `old` is the destination. A `Bool`
  is a lane mask, or SCC in a scalar instruction. A type variable is the type that the mnemonic ends in.
- Keyword parameters are modifiers by name, but for `step`, and `result`: the type in the mnemonic before the last.
- A returned `Bool` goes to the lane mask or SCC, and any other value to the destination. A tuple holds both.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from difftest.isa.instruction import EXEC, Variant
from difftest.isa.targets import Generation
from difftest.jit.floats import BF16, F16, F32, F64, Float, Rounding, rounding
from difftest.jit.values import SIGNED, U16, U32, UNSIGNED, Bool, Value, bits_of, pair
from difftest.semantics.alu import dpp, modifiers
from difftest.semantics.registry import EXACT, Accuracy, Definition, define
from difftest.state import mode
from difftest.state.replaceable import Function, in_force
from difftest.state.step import Step

Fn = TypeVar("Fn", bound=Function)
Fetch = Callable[[int | None, type[Value]], Value]  # a source by its number, or with None the destination

TYPES: dict[str, type[Value]] = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64}
TYPES |= {f"{prefix}{bits}": kind for prefix in "ub" for bits, kind in UNSIGNED.items()}
TYPES |= {f"i{bits}": kind for bits, kind in SIGNED.items()}
_DESTINATION_BIT = 3  # of op_sel


class Operation(NamedTuple):
    function: Function
    denormals: modifiers.Denormals = "mode"
    rounds_by_mode: bool = True
    zeroes_high_half: bool | None = None  # of a 16-bit result on gfx9; by default, those with under three sources do
    scc_if_nonzero: bool = False


class Result(NamedTuple):
    value: Value | None
    condition: Bool | None


def _evaluate(step: Step, operation: Operation, fetch: Fetch) -> Result:
    named_types = [TYPES[word] for word in step.form.name.split("_") if word in TYPES]
    sources: list[Value] = []
    keywords: dict[str, Any] = {}
    number = 0
    for name, parameter in inspect.signature(operation.function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = step if name == "step" else named_types[-2] if name == "result" else step.modifier(name)
            continue
        kind = named_types[-1] if isinstance(parameter.annotation, TypeVar) else parameter.annotation
        sources.append(modifiers.admitted(step, fetch(None if name == "old" else number, kind), operation.denormals))
        number += name != "old"
    rounds_to = next((kind for kind in named_types if issubclass(kind, Float)), None)
    by_mode = operation.rounds_by_mode and rounds_to is not None
    with rounding(mode.rounding_of(step.form.mode, rounds_to) if by_mode and rounds_to else Rounding.NEAREST):
        returned = in_force(operation.function)(*sources, **keywords)
    if isinstance(returned, Bool):
        return Result(None, returned)
    value, condition = returned if isinstance(returned, tuple) else (returned, None)
    if isinstance(value, Float):
        value = modifiers.finished(step, value, sources, operation.denormals)
    return Result(value, condition)


def _write_scalar(step: Step, value: Value) -> None:
    step.write("sdst", bits_of(value).to(U32) if value.bits < 32 else value)


def _emit_scalar(operation: Operation, step: Step) -> None:
    def fetch(number: int | None, kind: type[Value]) -> Value:
        return step.scc if kind is Bool else step.read("sdst" if number is None else f"src{number}", kind)

    value, condition = _evaluate(step, operation, fetch)
    if value is not None:
        _write_scalar(step, value)
        condition = bits_of(value) != 0 if operation.scc_if_nonzero else condition
    if condition is not None:
        step.scc = condition


def _emit_vector(operation: Operation, step: Step) -> None:
    permutation = dpp.permutation(step)
    enabled = step.exec & permutation.enabled if permutation else step.exec

    def fetch(number: int | None, kind: type[Value]) -> Value:
        if number is None:
            return step.read("vdst", kind, high=kind.bits == 16 and step.flag("op_sel", _DESTINATION_BIT))
        role = f"src{number}"
        if kind is Bool:
            return step.read_mask(role)
        if step.form.variant is Variant.SDWA:
            value = modifiers.sub_dword(step, number, kind)
        else:
            value = step.read(role, kind, high=kind.bits == 16 and step.flag("op_sel", number))
        if permutation and number == 0:
            value = permutation.apply(value)
        return modifiers.signed(step, number, value)

    value, condition = _evaluate(step, operation, fetch)
    if condition is not None:
        _write_condition(step, (condition.spread(step.lanes).mask() & enabled).to(step.mask_type))
    if value is None:
        return
    if not step.has("vdst"):
        _write_scalar(step, value)
    elif step.form.variant is Variant.SDWA:
        step.write("vdst", modifiers.placed_sub_dword(step, value))
    elif value.bits == 16:
        step.write("vdst", _placed_half(step, operation, value), enabled)
    else:
        step.write("vdst", value, enabled)


def _write_condition(step: Step, mask: Any) -> None:
    if step.has("sdst"):
        step.write("sdst", mask)
    if step.form.name.startswith("v_cmpx_"):
        step.set_scalar(EXEC, mask)


def _placed_half(step: Step, operation: Operation, value: Value) -> U32:
    high = step.flag("op_sel", _DESTINATION_BIT)
    zeroes = not step.has("src2") if operation.zeroes_high_half is None else operation.zeroes_high_half
    if step.generation is Generation.GFX9 and zeroes and not high:
        return bits_of(value).to(U32)
    return with_half(step.read("vdst", U32), value, high)


def with_half(old: U32, value: Value, high: bool) -> U32:
    bits = value.view(U16).to(U32)
    return old & 0xFFFF | bits << 16 if high else old & 0xFFFF0000 | bits


def read_packed(step: Step, number: int, kind: type[Value], upper_result: bool) -> Value:
    """The half of a source that feeds one half of a packed result."""
    role = f"src{number}"
    high = step.flag("op_sel_hi" if upper_result else "op_sel", number)
    if kind.bits == 16:
        value = step.read(role, kind, high=high)
    else:
        is_replicated = step.generation >= Generation.GFX125 and not step.is_vector(role)
        value = step.read(role, kind, high and not is_replicated)
    negated = isinstance(value, Float) and step.flag("neg_hi" if upper_result else "neg", number)
    return -value if isinstance(value, Float) and negated else value


def _emit_packed(operation: Operation, step: Step) -> None:
    if not step.has("src2"):
        step.flag("op_sel_hi", 2)  # assemblers set it for the source that is not there

    def fetch(upper: bool, number: int | None, kind: type[Value]) -> Value:
        return step.read("vdst", kind, high=upper) if number is None else read_packed(step, number, kind, upper)

    low, high = (_evaluate(step, operation, partial(fetch, upper)).value for upper in (False, True))
    assert low is not None and high is not None
    if low.bits == 32:
        step.write_dwords("vdst", [low.view(U32), high.view(U32)])
    else:
        step.write("vdst", pair(bits_of(low), bits_of(high)))


def _decorator(
    emit: Callable[[Operation, Step], None], patterns: str, *, accuracy: Accuracy = EXACT, **options: Any
) -> Callable[[Fn], Fn]:
    def register(function: Fn) -> Fn:
        define(patterns, Definition(partial(emit, Operation(function, **options)), accuracy=accuracy))
        return function

    return register


def scalar(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    """The options are `accuracy` and the fields of `Operation`."""
    return _decorator(_emit_scalar, patterns, **options)


def vector(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    return _decorator(_emit_vector, patterns, **options)


def packed(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    """The function is applied to each half."""
    return _decorator(_emit_packed, patterns, **options)
