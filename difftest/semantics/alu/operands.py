"""Makes instructions of functions from values to a value. Operand fetch, modifiers and EXEC are here, once for all.

A function's signature says what to fetch:

- Positional parameters are src0, src1 and src2, by their annotated types. One named `old` is the destination. A `Bool`
  is a lane mask, or SCC in a scalar instruction. A type variable is the type that the mnemonic ends in.
- Keyword parameters are modifiers by name, but for `step`, and `result`: the type in the mnemonic before the last.
- A returned `Bool` goes to the lane mask or SCC, and any other value to the destination. A tuple holds both.
  A list holds the parts of a one-dword destination, low part first.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, TypeVar, get_args

from difftest.isa.instruction import EXEC, Family, Variant
from difftest.jit.floats import BF16, F16, F32, F64, Float, Rounding, quieting, rounding
from difftest.jit.values import SIGNED, U16, U32, UNSIGNED, Bool, Int, Value, bits_of, pair
from difftest.semantics.alu import dpp, modifiers
from difftest.semantics.facts import Action, Implicit
from difftest.semantics.registry import Definition, define
from difftest.state import mode
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.replaceable import Function, in_force, replaceable
from difftest.state.step import WaveStep

Fn = TypeVar("Fn", bound=Function)
Fetch = Callable[[int | None, type[Value]], Value]  # a source by its number, or with None the destination

TYPES: dict[str, type[Value]] = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64}
TYPES |= {f"{prefix}{bits}": kind for prefix in "ub" for bits, kind in UNSIGNED.items()}
TYPES |= {f"i{bits}": kind for bits, kind in SIGNED.items()}
_DESTINATION_BIT = 3  # of op_sel


class AluOperation(NamedTuple):
    function: Function
    denormals: modifiers.Denormals = "mode"
    rounding: Rounding | None = None  # by default, MODE's for the first float type in the mnemonic
    zeroes_high_half: bool | None = None  # of a 16-bit result on gfx9; by default, those with under three sources do
    saturates_itself: bool = False  # under FP16_OVFL
    scc_if_nonzero: bool = False
    prepare: Callable[[WaveStep], None] | None = None  # runs before any operand is fetched


class AluResult(NamedTuple):
    value: Value | None
    condition: Bool | None


@replaceable
def evaluate(step: WaveStep, operation: AluOperation, fetch: Fetch) -> AluResult:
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
    with rounding(_rounding(step, operation, named_types)), quieting(modifiers.quiets_nans(step)):
        returned = in_force(operation.function)(*sources, **keywords)
        if isinstance(returned, Bool):
            return AluResult(None, returned)
        value, condition = returned if isinstance(returned, tuple) else (returned, None)
        if isinstance(value, list):
            _refuse_omod(step)
            parts = [_finished(step, operation, part, [own]) for part, own in zip(value, cycle(sources), strict=False)]
            return AluResult(joined(parts), condition)
        return AluResult(_finished(step, operation, value, sources), condition)


def _refuse_omod(step: WaveStep) -> None:
    """The manuals say that packed results ignore it, and rocJITsu scales some of them."""
    if step.modifier("omod"):
        step.unsupported("omod on a packed result")


def _rounding(step: WaveStep, operation: AluOperation, named_types: list[type[Value]]) -> Rounding:
    if operation.rounding is not None:
        return operation.rounding
    floats = (mode.rounding_of(step.form.mode, kind) for kind in named_types if issubclass(kind, Float))
    return next(floats, Rounding.NEAREST)


def _finished(step: WaveStep, operation: AluOperation, value: Value, sources: list[Value]) -> Value:
    sources = [value] if operation.saturates_itself else sources
    return modifiers.finished(step, value, sources, operation.denormals) if isinstance(value, Float) else value


def joined(parts: Sequence[Value]) -> Int:
    """The parts side by side, low part first."""
    if len(parts) == 1:
        return bits_of(parts[0])
    whole: Int = pair(joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :]))
    return whole


def _write_scalar(step: WaveStep, value: Value) -> None:
    step.write("sdst", bits_of(value).to(U32) if value.bits < 32 else value)


def _emit_scalar(operation: AluOperation, step: WaveStep) -> None:
    if operation.prepare:
        operation.prepare(step)

    def fetch(number: int | None, kind: type[Value]) -> Value:
        return step.scc if kind is Bool else step.read("sdst" if number is None else f"src{number}", kind)

    value, condition = evaluate(step, operation, fetch)
    if value is not None:
        _write_scalar(step, value)
        condition = bits_of(value) != 0 if operation.scc_if_nonzero else condition
    if condition is not None:
        step.scc = condition


def _emit_vector(operation: AluOperation, step: WaveStep) -> None:
    if operation.prepare:
        operation.prepare(step)
    permutation = dpp.permutation(step)
    enabled = permutation.enabled

    def fetch(number: int | None, kind: type[Value]) -> Value:
        if number is None:
            return step.read("vdst", kind, high=kind.bits == 16 and step.flag("op_sel", _DESTINATION_BIT))
        role = f"src{number}"
        if kind is Bool:
            if step.is_vector(role):
                step.unsupported("a lane mask in a VGPR")
            return step.read_mask(role)
        if step.form.variant is Variant.SDWA:
            value = modifiers.sub_dword(step, number, kind)
        else:
            value = modifiers.source(step, number, kind, kind.bits == 16 and step.flag("op_sel", number))
        if number == 0:
            value = permutation.apply(value)
        return modifiers.signed(step, number, value)

    value, condition = evaluate(step, operation, fetch)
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


def _write_condition(step: WaveStep, mask: Any) -> None:
    if step.has("sdst"):
        step.write("sdst", mask)
    if step.form.name.startswith("v_cmpx_"):
        step.set_scalar(EXEC, mask)


def _placed_half(step: WaveStep, operation: AluOperation, value: Value) -> U32:
    high = step.flag("op_sel", _DESTINATION_BIT)
    zeroes = not step.has("src2") if operation.zeroes_high_half is None else operation.zeroes_high_half
    if step.target.zeroes_high_halves and zeroes and not high:
        return bits_of(value).to(U32)
    return with_half(step.read("vdst", U32), value, high)


def with_half(old: U32, value: Value, high: bool) -> U32:
    bits = value.view(U16).to(U32)
    return old & 0xFFFF | bits << 16 if high else old & 0xFFFF0000 | bits


def _packed_word(step: WaveStep, role: str, kind: type[Value], high: bool) -> Value:
    """A constant is one dword, which feeds both halves. On gfx1250, so is an SGPR."""
    is_constant = step.source(role) > Origin.UNIFORM
    if step.target.repeats_packed_sgprs:
        return step.read(role, kind, high and step.is_vector(role))
    value = step.read(role, kind, high and not is_constant)
    if high and is_constant:
        step.assume(Assumption.PACKED_CONSTANT, bits_of(value) != 0)
    return value


def _packed_source(step: WaveStep, number: int, kind: type[Value], upper: bool) -> Value:
    """The half of a source that feeds one half of a packed result."""
    if step.form.family is not Family.PACKED:  # v_pk_fmac_f16, which has no op_sel
        is_repeated = step.target.repeats_inline_floats and step.source(f"src{number}") is Origin.FIXED
        return modifiers.signed(step, number, modifiers.source(step, number, kind, upper and not is_repeated))
    high = step.flag("op_sel_hi" if upper else "op_sel", number)
    if kind.bits == 16:
        value = modifiers.source(step, number, kind, high)
    else:
        value = _packed_word(step, f"src{number}", kind, high)
    return -value if isinstance(value, Float) and step.flag("neg_hi" if upper else "neg", number) else value


def _emit_packed(operation: AluOperation, step: WaveStep) -> None:
    if step.form.variant is Variant.SDWA:
        step.unsupported("SDWA on a packed instruction")
    if step.target.true16 and step.form.name == "v_pk_fmac_f16" and step.form.variant is not Variant.PLAIN:
        step.unsupported("DPP on v_pk_fmac_f16, which Mesa found not to work,")
    _refuse_omod(step)
    if not step.has("src2"):
        step.flag("op_sel_hi", 2)  # assemblers set it for the source that is not there
    permutation = dpp.permutation(step)

    def fetch(upper: bool, number: int | None, kind: type[Value]) -> Value:
        if number is None:
            return step.read("vdst", kind, high=upper)
        value = _packed_source(step, number, kind, upper)
        return permutation.apply(value) if number == 0 else value

    low, high = (evaluate(step, operation, partial(fetch, upper)).value for upper in (False, True))
    assert low is not None and high is not None
    words = [low, high] if low.bits == 32 else [joined([low, high])]
    step.write_dwords("vdst", [word.view(U32) for word in words], permutation.enabled)


def _implied(operation: AluOperation, is_scalar: bool) -> dict[str, Any]:
    """The facts that follow from the function's signature."""
    parameters = dict(operation.function.__annotations__)
    returned = parameters.pop("return")
    gives_flag = Bool in (returned, *get_args(returned)) or operation.scc_if_nonzero
    reads = Implicit.DESTINATION if "old" in parameters else Implicit.NOTHING
    reads |= Implicit.SCC if is_scalar and Bool in parameters.values() else Implicit.NOTHING
    facts: dict[str, Any] = {"reads": reads | Implicit.M0, "indexes": True} if operation.prepare else {"reads": reads}
    if gives_flag:
        facts |= {"writes": Implicit.SCC} if is_scalar else {"writes_lane_mask": True}
    return facts | {"action": Action.COMPARE} if returned is Bool else facts


def _decorator(emit: Callable[[AluOperation, WaveStep], None], patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    facts = {name: options.pop(name) for name in options.keys() - AluOperation._fields}

    def register(function: Fn) -> Fn:
        operation = AluOperation(function, **options)
        define(patterns, Definition(partial(emit, operation)), **_implied(operation, emit is _emit_scalar) | facts)
        return function

    return register


def scalar(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    """The options are the fields of `AluOperation` and of `Facts`."""
    return _decorator(_emit_scalar, patterns, **options)


def vector(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    return _decorator(_emit_vector, patterns, **options)


def packed(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    """The function is applied to each half."""
    return _decorator(_emit_packed, patterns, is_packed=True, **options)
