"""The atomic operations, which LDS, global, buffer and scalar instructions share."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

from difftest.jit.floats import BF16, F16, F32, F64, F, Float
from difftest.jit.values import I32, I64, U32, U64, V, Value, select
from difftest.semantics.alu.selection import maximum_number, minimum_number
from difftest.semantics.facts import Action
from difftest.semantics.registry import expand
from difftest.state import mode
from difftest.state.assumptions import Assumption
from difftest.state.hooks import Space
from difftest.state.step import WaveStep


class Atomic(NamedTuple):
    function: Callable[..., Any]  # of the unit, the old value and the operands
    operands: int = 1
    name: str = ""  # its first spelling; a subtraction that wraps is an `add`, and those of floats begin with `float`

    @property
    def facts(self) -> dict[str, Any]:
        return {"action": Action.ATOMIC, "update": self.name}

    def apply(self, step: WaveStep, space: Space, old: V, *operands: V) -> V:
        return old.of(self.function(Unit(step, space), old, *operands))


class Unit(NamedTuple):
    """Where an atomic is computed. It always rounds to nearest, and only in LDS does it heed MODE's denormal fields."""

    step: WaveStep
    space: Space

    def _flushes(self, kind: type[Float], field: Callable[[int, type[Float]], bool]) -> bool:
        target, form = self.step.target, self.step.form
        if self.space is Space.LDS:
            return field(form.mode, kind) and not (target.flat_keeps_denormals and form.name.startswith("flat"))
        return kind is F32 and field is mode.flushes_input and not target.atomics_keep_denormals

    def inputs(self, *values: F) -> list[F]:
        flushes = self._flushes(type(values[0]), mode.flushes_input)
        return [value.flushed() if flushes else value for value in values]

    def note_special(self, *values: Float) -> None:
        kind = type(values[0])
        may_flush = self._flushes(kind, mode.flushes_input) or mode.flushes_output(self.step.form.mode, kind)
        special = reduce(or_, (value.is_nan() | (value.is_denormal() & may_flush) for value in values))
        self.step.assume(Assumption.ATOMIC_SPECIAL_VALUE, special.any())

    def add(self, old: F, data: F) -> F:
        self.note_special(old, data)
        if old.bits == 64:
            return old + data
        first, second = self.inputs(old, data)
        total = first + second
        return total.flushed() if self._flushes(type(old), mode.flushes_output) else total

    def extreme(self, old: F, data: F, *, choose: Callable[..., F]) -> F:
        self.note_special(old, data)
        return choose(*self.inputs(data, old), step=self.step)

    def swap_if_equal(self, old: F, data: F, expected: F) -> F:
        """Only the comparison flushes."""
        first, second = self.inputs(old, expected)
        return select(first == second, data, old)


def _plain(function: Callable[..., Any], operands: int = 1) -> Atomic:
    return Atomic(lambda unit, *values: function(*values), operands)


def _packed_sum(kind: type[Float]) -> Atomic:
    return Atomic(lambda unit, old, data: unit.add(old.view(kind), data.view(kind)).view(U32))


_MIN = _plain(lambda old, data: old.min(data))
_MAX = _plain(lambda old, data: old.max(data))
SWAP = Atomic(lambda unit, old, data: data, name="swap")

_UNSIGNED = {
    "{swap,wrxchg,storexchg}": SWAP,
    "{cmpswap,cmpstore}": _plain(lambda old, data, expected: select(old == expected, data, old), 2),
    "cmpst": _plain(lambda old, expected, data: select(old == expected, data, old), 2),
    "add": _plain(lambda old, data: old + data),
    "sub": _plain(lambda old, data: old - data),
    "rsub": _plain(lambda old, data: data - old),
    "{csub,sub_clamp}": _plain(lambda old, data: old.saturating_sub(data)),
    "cond_sub": _plain(lambda old, data: select(old >= data, old - data, old)),
    "wrap": _plain(lambda old, data, addend: select(old >= data, old - data, old + addend), 2),
    "inc": _plain(lambda old, limit: select(old >= limit, 0, old + 1)),
    "dec": _plain(lambda old, limit: select((old == 0) | (old > limit), limit, old - 1)),
    "{min,umin}": _MIN,
    "{max,umax}": _MAX,
    "and": _plain(lambda old, data: old & data),
    "or": _plain(lambda old, data: old | data),
    "xor": _plain(lambda old, data: old ^ data),
    "mskor": _plain(lambda old, mask, data: old & ~mask | data, 2),
}
_FLOAT = {
    "add": Atomic(Unit.add),
    "{cmpswap,cmpstore}": Atomic(Unit.swap_if_equal, 2),
    "cmpst": Atomic(lambda unit, old, expected, data: unit.swap_if_equal(old, data, expected), 2),
    "{min,min_num}": Atomic(partial(Unit.extreme, choose=minimum_number)),
    "{max,max_num}": Atomic(partial(Unit.extreme, choose=maximum_number)),
}
_MARKED_FLOAT = {  # as gfx10 spells them
    "fcmpswap": _FLOAT["{cmpswap,cmpstore}"],
    "fmin": _FLOAT["{min,min_num}"],
    "fmax": _FLOAT["{max,max_num}"],
}


def named_atomics() -> Iterator[tuple[str, str, Atomic, type[Value]]]:
    """Each operation's name and type suffix, in the spellings of every generation."""
    groups: list[tuple[dict[str, Atomic], dict[str, type[Value]]]] = [
        (_UNSIGNED, {"{,_u32,_b32}": U32, "{_x2,_u64,_b64}": U64}),
        ({"{smin,min}": _MIN, "{smax,max}": _MAX}, {"_i32": I32, "_i64": I64}),
        ({"smin": _MIN, "smax": _MAX}, {"{,}": I32, "_x2": I64}),
        (_FLOAT, {"_f32": F32, "_f64": F64}),
        (_MARKED_FLOAT, {"{,}": F32, "_x2": F64}),
        ({"pk_add": _packed_sum(F16)}, {"_f16": U32}),
        ({"pk_add": _packed_sum(BF16)}, {"_bf16": U32}),
    ]
    for operations, suffixes in groups:
        for names, atomic in operations.items():
            first = expand(names)[0]
            is_float = operations is _FLOAT or operations is _MARKED_FLOAT
            label = f"float {first.removeprefix('f')}" if is_float else {"sub": "add"}.get(first, first)
            named = atomic._replace(name=label)
            for pattern, kind in suffixes.items():
                for name in expand(names):
                    yield from ((name, suffix, named, kind) for suffix in dict.fromkeys(expand(pattern)))
