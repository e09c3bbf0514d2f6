"""The atomic operations, which LDS, global, buffer and scalar instructions share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from difftest.jit.floats import BF16, F16, F32, F64, Float
from difftest.jit.values import I32, I64, U32, U64, V, Value, select
from difftest.semantics.alu.selection import maximum_number, minimum_number
from difftest.semantics.registry import expand
from difftest.state import mode
from difftest.state.hooks import Space
from difftest.state.step import Step


class Atomic(NamedTuple):
    function: Callable[..., Any]  # of the step, the old value and the operands
    operands: int = 1

    def apply(self, step: Step, space: Space, old: V, *operands: V) -> V:
        if not isinstance(old, Float) or not _flushes(step, space, type(old)):
            return old.of(self.function(step, old, *operands))
        flushed = [value.flushed() for value in (old, *operands) if isinstance(value, Float)]
        return old.of(self.function(step, *flushed).flushed())


def _flushes(step: Step, space: Space, kind: type[Float]) -> bool:
    if kind is not F32:
        return False
    return mode.flushes_output(step.form.mode, kind) if space is Space.LDS else not step.target.atomics_keep_denormals


def _plain(function: Callable[..., Any], operands: int = 1) -> Atomic:
    return Atomic(lambda step, *values: function(*values), operands)


def _packed_sum(kind: type[Float]) -> Atomic:
    return _plain(lambda old, data: (old.view(kind) + data.view(kind)).view(U32))


_ADD = _plain(lambda old, data: old + data)
_MIN = _plain(lambda old, data: old.min(data))
_MAX = _plain(lambda old, data: old.max(data))
COMPARE_AND_SWAP = _plain(lambda old, data, expected: select(old == expected, data, old), 2)
SWAP = _plain(lambda old, data: data)

_UNSIGNED = {
    "{swap,wrxchg,storexchg}": SWAP,
    "{cmpswap,cmpstore}": COMPARE_AND_SWAP,
    "cmpst": _plain(lambda old, expected, data: select(old == expected, data, old), 2),
    "add": _ADD,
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
_FLOAT = {name: _UNSIGNED[name] for name in ("add", "cmpst", "{cmpswap,cmpstore}")} | {
    "{min,min_num}": Atomic(lambda step, old, data: minimum_number(old, data, step=step)),
    "{max,max_num}": Atomic(lambda step, old, data: maximum_number(old, data, step=step)),
}


def named_atomics() -> Iterator[tuple[str, str, Atomic, type[Value]]]:
    """Each operation's name and type suffix, in the spellings of every generation."""
    groups: list[tuple[dict[str, Atomic], dict[str, type[Value]]]] = [
        (_UNSIGNED, {"{,_u32,_b32}": U32, "{_x2,_u64,_b64}": U64}),
        ({"min": _MIN, "max": _MAX}, {"_i32": I32, "_i64": I64}),
        ({"smin": _MIN, "smax": _MAX}, {"{,}": I32, "_x2": I64}),
        (_FLOAT, {"_f32": F32, "_f64": F64}),
        ({"pk_add": _packed_sum(F16)}, {"_f16": U32}),
        ({"pk_add": _packed_sum(BF16)}, {"_bf16": U32}),
    ]
    for operations, suffixes in groups:
        for names, atomic in operations.items():
            for pattern, kind in suffixes.items():
                for name in expand(names):
                    yield from ((name, suffix, atomic, kind) for suffix in dict.fromkeys(expand(pattern)))
