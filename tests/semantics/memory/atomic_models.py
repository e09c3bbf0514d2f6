"""Models of the atomics. Lanes take their turns from the lowest up."""

import re

import ml_dtypes
import numpy as np

from tests.semantics.memory import places
from tests.semantics.memory.models import models, scalar_place
from tests.semantics.memory.rig import encoded, number, registers

# Of the old value and the operands, as Python integers or numpy floats.
OPERATIONS = {
    "swap|wrxchg|storexchg|write": lambda old, a, b: a,
    "f?cmpswap|cmpstore": lambda old, a, b: a if old == b else old,
    "cmpst": lambda old, a, b: b if old == a else old,
    "add|pk_add": lambda old, a, b: old + a,
    "sub": lambda old, a, b: old - a,
    "rsub": lambda old, a, b: a - old,
    "csub|sub_clamp": lambda old, a, b: max(old - a, 0),
    "cond_sub": lambda old, a, b: old - a if old >= a else old,
    "wrap": lambda old, a, b: old - a if old >= a else old + b,
    "inc": lambda old, a, b: 0 if old >= a else old + 1,
    "dec": lambda old, a, b: a if old == 0 or old > a else old - 1,
    "[suf]?min(_num)?": lambda old, a, b: min(old, a),
    "[suf]?max(_num)?": lambda old, a, b: max(old, a),
    "and": lambda old, a, b: old & a,
    "or": lambda old, a, b: old | a,
    "xor": lambda old, a, b: old ^ a,
    "mskor": lambda old, a, b: old & ~a | b,
}
_ANY = "|".join(OPERATIONS)
_ON_DATA = _ANY.replace("|write", "")
_SUFFIX = r"(_x2|_[biuf]\d+|_bf16)?"
_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


class Operation:
    def __init__(self, name):
        verb = re.fullmatch(rf".*?(?:ds|atomic)_({_ANY})(_rtn|_src2)?{_SUFFIX}", name)[1]
        self.function = next(function for pattern, function in OPERATIONS.items() if re.fullmatch(pattern, verb))
        self.size = 8 if name.endswith(("64", "x2")) else 4
        self.operands = 2 if re.match("f?cmp|wrap|mskor", verb) else 1
        self.signed = verb in ("smin", "smax") or bool(re.search(r"_i\d\d", name))
        self.float = _FLOATS.get(f"f{8 * self.size}" if verb[0] == "f" else name.rpartition("_")[2])

    def samples(self, state, count):
        """A few values, so that equal ones meet."""
        if self.float:
            pool = state.rng.normal(0, 4, 32).astype(self.float).view(np.uint8)[: 4 * self.size].reshape(4, -1)
        else:
            pool = [encoded(value, self.size) for value in (0, 3, -5, number(state.rng.bytes(8)) >> 1)]
        return [state.pick(*pool) for _ in range(count)]

    def apply(self, cell, first, second):
        """Returns the old bytes."""
        old = cell.copy()
        if self.float:
            cell[:] = self.function(*(np.array(data).view(self.float) for data in (old, first, second))).view(np.uint8)
        else:
            cell[:] = encoded(self.function(*(number(data, self.signed) for data in (old, first, second))), self.size)
        return old


def _return_flag(machine):
    return {"gfx942": "sc0", "gfx950": "sc0", "gfx1200": "th:TH_ATOMIC_RETURN", "gfx1250": "th:TH_ATOMIC_RETURN"}.get(
        machine.target, "glc"
    )


@models(rf"ds_({_ON_DATA})(_rtn)?{_SUFFIX}|(global|flat|buffer)_atomic_({_ON_DATA}){_SUFFIX}")
def vector_atomic(state, name):
    operation = Operation(name)
    size, dwords, is_lds = operation.size, operation.size // 4, name.startswith("ds")
    place, second = places.place(state, name, size, collide=True), 4 if is_lds else 2 + dwords
    values = iter(operation.samples(state, 3 * state.lanes))
    for lane, cell in enumerate(place.cells):
        cell[:] = next(values)
        state.put(2, lane, next(values))
        state.put(second, lane, next(values))
    if is_lds:
        returns, data = "_rtn" in name, ", ".join(registers(n, dwords) for n in (2, 4)[: operation.operands])
    else:
        returns = "sub_" in name or state.pick(True, True, False)
        returns &= not (operation.float and state.machine.target == "gfx908")
        data = registers(2, dwords * operation.operands)
    result = 2 if name.startswith("buffer") else 8
    flag = _return_flag(state.machine) * (returns and not is_lds)
    yield place.text(name, registers(8, dwords) * (returns and result == 8), data, flag)
    for lane in state.active:
        old = operation.apply(place.cells[lane], state.get(2, lane, size), state.get(second, lane, size))
        if returns:
            state.put(result, lane, old)


@models(rf"s_(buffer_)?atomic_({_ON_DATA}){_SUFFIX}")
def scalar_atomic(state, name):
    operation, returns = Operation(name), state.pick(True, True, False)
    operands, cell = scalar_place(state, name, operation.size)
    cell[:], first, second = operation.samples(state, 3)
    state.put_scalar(16, number([*first, *second]), 2 * operation.size)
    yield f"{name} {registers(16, operation.size // 4 * operation.operands, 's')}, {operands} {'glc' * returns}"
    old = operation.apply(cell, first, second)
    if returns:
        state.put_scalar(16, number(old), operation.size)


@models(rf"ds_({_ANY})_src2{_SUFFIX}")
def lds_to_lds(state, name):
    operation, distance = Operation(name), state.pick(-200, 300)
    addresses = places.slots(state, operation.size) + 1024
    state.put_each(0, addresses)
    state.lds[:] = np.concatenate(operation.samples(state, len(state.lds) // operation.size))
    yield f"{name} v0 offset:{distance % 2**15}"
    for lane in state.active:
        cell, other = (state.lds[addresses[lane] + offset :][: operation.size] for offset in (0, 4 * distance))
        operation.apply(cell, other, other)


@models("ds_condxchg32_rtn_b64")
def conditional_exchange(state, name):
    place = places.place(state, name, 8)
    yield place.text(name, "v[8:9]", "v[2:3]")
    for lane in state.active:
        state.put(8, lane, place.cells[lane])
        for half, word in enumerate(state.v[2:4, lane].tolist()):
            if word >> 31:
                place.cells[lane][4 * half :][:4] = encoded(word - 2**31, 4)


@models(r"ds_atomic_(async_barrier_arrive|barrier_arrive_rtn)_b64")
def arrive(state, name):
    place, returns = places.place(state, name, 8, collide=True), "rtn" in name
    for cell in place.cells:
        cell[:] = encoded(state.pick(0, 1, 2) | state.pick(0, 1, 7) << 29 | 2 << 32, 8)
    state.put_each(2, [state.pick(1, 2) for _ in range(state.lanes)], 8)
    yield place.text(name, "v[8:9]", "v[2:3]") if returns else place.text(name)
    for lane in state.active:
        word = number(place.cells[lane])
        if returns:
            state.put(8, lane, place.cells[lane])
        pending, phase = word % 2**29 - (int(state.v[2, lane]) if returns else 1), word >> 29 & 7
        if pending < 0:
            pending, phase = 2, (phase - 1) % 8
        place.cells[lane][:4] = encoded(pending | phase << 29, 4)
