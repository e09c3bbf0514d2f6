"""Looks for each value of a wrong run in a right run of other code.

Two right builds compute mostly the same values, whatever their registers, lanes and order. A value that seldom occurs
by chance is *telling*, and is looked for in the history of the same element. Indices and masks occur everywhere, so
those count only as a whole register of the same wave.
"""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from difftest.analysis.slicing.operands import MOST_ELEMENTS, VALUE_BITS
from difftest.analysis.values.flow import DataFlow, FlowNode
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.index import WaveKey

# How much a result is doubted.
FOUND, ROUNDED, ELSEWHERE, UNTOLD, UNLIKE, LACKING = 0.02, 0.08, 0.15, 0.3, 0.7, 1.0

_ANYWHERE = 1 << MOST_ELEMENTS  # beside the bits of the elements
_ULPS = 32  # that other rounding may move an f32
_LARGEST_INDEX = 1 << 13
_NARROW = "f16", "bf16", "i16", "u16", "b16"
_INCIDENTAL = "scc", "mode"


class WrittenLanes(NamedTuple):
    """The lanes of one register that an instruction wrote."""

    lanes: Array
    values: Array
    elements: Array  # for each lane, a bit for each element that it is behind


def results_of(node: FlowNode) -> dict[str, WrittenLanes]:
    found = {}
    for name, write in node.row.writes.items():
        if name not in _INCIDENTAL:
            need = node.needs.get(name, np.zeros(len(write.values), np.uint64))
            need = (need | need >> np.uint64(MOST_ELEMENTS)) & np.uint64(VALUE_BITS)
            lanes = np.flatnonzero(lane_flags(write.lanes, len(write.values)))
            elements = np.bitwise_or.reduce(need, keepdims=True) if write.scalar else need[lanes]
            found[name] = WrittenLanes(lanes, write.values[lanes], elements)
    return found


def are_telling(values: Array) -> Array:
    """Neither small numbers, nor floats such as 1 and infinity, nor masks such as 0x8000 and 0x7fff."""
    one = np.uint32(1)
    is_mask = (values & values - one == 0) | (values & values + one == 0)
    telling: Array = (np.abs(values.view(np.int32)) > _LARGEST_INDEX) & (values << np.uint32(10) != 0) & ~is_mask
    return telling


def _is_constant(node: FlowNode) -> bool:
    facts = facts_of(node.row.instruction)
    return facts.is_alu and not facts.reads and not set(node.row.reads).difference(("exec_lo", "exec_hi", "mode"))


def _outline(values: Array) -> bytes:
    """What stays the same if addresses are counted from elsewhere, or in other units."""
    steps = (values - values[0]).view(np.int32)
    return bytes((steps // (np.gcd.reduce(steps) or 1)).data)


class Counterparts:
    """The values of a run. Its flow must have followed the same elements as that of the run that is held against it."""

    def __init__(self, flow: DataFlow) -> None:
        self.flow = flow
        self._registers: dict[WaveKey, dict[bytes, Array]] = defaultdict(dict)
        values, elements = [np.zeros(1, np.uint32)], [np.zeros(1, np.uint64)]
        for node in flow.nodes:
            own = self._registers[node.row.key]
            own.update((each.tobytes(), each) for each in node.operands.values())
            for name, result in results_of(node).items():
                values.append(result.values)
                elements.append(result.elements)
                own[node.row.writes[name].values.tobytes()] = node.row.writes[name].values
        every, bits = np.concatenate(values), np.concatenate(elements) | np.uint64(_ANYWHERE)
        order = np.argsort(every)
        self._values, starts = np.unique(every[order], return_index=True)
        self._elements = np.bitwise_or.reduceat(bits[order], starts)
        self._tables: dict[tuple[WaveKey, int], Array] = {}

    @cached_property
    def _halves(self) -> Array:
        halves = np.zeros(1 << 16, np.uint64)
        np.bitwise_or.at(halves, self._values.view(np.uint16), np.repeat(self._elements, 2))
        return halves

    @cached_property
    def _computes_in_halves(self) -> bool:
        every = (facts_of(nodes[0].row.instruction) for nodes in self.flow.executions.values())
        return any(facts.result in _NARROW or facts.terms for facts in every)

    @cached_property
    def _outlines(self) -> set[bytes]:
        return {_outline(each) for own in self._registers.values() for each in own.values() if len(each) > 1}

    def has_register(self, key: WaveKey, values: Array) -> bool:
        return values.tobytes() in self._registers[key]

    def has_values(self, values: Array) -> Array:
        return np.asarray(self._behind(values) != 0)

    def _behind(self, values: Array, ulps: int = 0) -> Array:
        """The elements that each value is behind."""
        places = np.searchsorted(self._values, values)[:, None] + (np.arange(-2, 2) if ulps else 0)
        places = places.clip(0, len(self._values) - 1)
        is_near = np.abs(self._values[places].astype(np.int64) - values[:, None]) <= ulps
        return np.asarray(np.bitwise_or.reduce(self._elements[places] * is_near, axis=1))

    def _best_agreement(self, key: WaveKey, size: int, result: WrittenLanes) -> Array:
        """The lanes in which the result is like the wave's most similar register."""
        if (key, size) not in self._tables:
            rows = [each for each in self._registers[key].values() if len(each) == size]
            self._tables[key, size] = np.array(rows or [np.zeros(size)], np.uint32)
        alike = self._tables[key, size][:, result.lanes] == result.values
        return np.asarray(alike[alike.sum(axis=1).argmax()])

    def doubts(self, flow: DataFlow, wrong: int, is_laid_out_alike: bool) -> dict[FlowNode, float]:
        """For each node of the other flow that has a result. `wrong` has a bit for each wrong element."""
        found = {}
        for node in flow.nodes:
            results = results_of(node)
            names = [name for name in results if name in node.needs] or [name for name in results if name in node.used]
            if facts_of(node.row.instruction).result == "f64":  # rounding changes the low half
                names = [name for name in list(results)[1:2] if name in names] or names
            if names or results:
                found[node] = max(
                    self._doubt(node, name, results[name], wrong, is_laid_out_alike) for name in names or results
                )
        return found

    def _doubt(self, node: FlowNode, name: str, result: WrittenLanes, wrong: int, is_laid_out_alike: bool) -> float:
        whole, key = node.row.writes[name].values, node.row.key
        is_uniform, telling = (result.values == result.values[0]).all(), are_telling(result.values)
        if _is_constant(node):  # the other build may have it as an immediate, or have folded it away
            return FOUND if telling[0] and self.has_values(result.values[:1])[0] else UNTOLD
        if is_uniform and not telling[0]:
            return UNTOLD if self.has_values(result.values[:1])[0] else UNLIKE
        if self.has_register(key, whole):
            return FOUND
        matters = result.elements & np.uint64(wrong) != 0
        matters = matters if matters.any() else np.ones(len(matters), bool)
        if is_laid_out_alike and not is_uniform:
            alike = self._best_agreement(key, len(whole), result)
            if alike.all():
                return FOUND
            is_sure = len(np.unique(result.values[alike])) > 2 and 2 * alike.sum() > len(alike)
            if is_sure and not telling[matters & ~alike].any():
                return FOUND if alike[matters].all() else LACKING
        gives_value = node.bits & VALUE_BITS or (node.need is None and facts_of(node.row.instruction).obeys_float_mode)
        if gives_value and telling[matters].any():
            return self._doubt_of_values(node, result, telling, wrong)
        if is_uniform:
            return FOUND if self.has_values(result.values[:1])[0] else UNLIKE if is_laid_out_alike else UNTOLD
        return UNLIKE if is_laid_out_alike and _outline(whole) not in self._outlines else UNTOLD

    def _doubt_of_values(self, node: FlowNode, result: WrittenLanes, telling: Array, wrong: int) -> float:
        facts, values = facts_of(node.row.instruction), result.values[telling]
        wanted = result.elements[telling] | np.uint64(_ANYWHERE * (node.need is None))
        exactly = self._behind(values)
        low, high = self._halves[values.view(np.uint16)].reshape(-1, 2).T
        if facts.result in _NARROW:
            roughly = low | high if facts.is_packed or node.operands.keys() & node.row.writes.keys() else low
        else:
            roughly = self._behind(values, 1 if facts.result == "f64" else _ULPS)
            if self._computes_in_halves and facts.result not in ("f32", "f64"):  # the builds may pair them otherwise
                roughly |= (low | high) * ((low != 0) & (high != 0))
        asked = np.uint64(wrong | _ANYWHERE)
        if not (wanted & asked & ~exactly).any():
            return FOUND
        lacking = wanted & ~(exactly | roughly)
        if not (lacking & asked).any():
            return ROUNDED
        if (exactly | roughly)[lacking & asked != 0].all():  # a right value, but of another element
            return UNLIKE if facts.is_load or facts.crosses_lanes else ELSEWHERE
        of_right_ones = wanted & ~asked != 0
        is_foreign = of_right_ones.any() and (lacking & ~asked != 0)[of_right_ones].mean() > 0.5
        return UNTOLD if is_foreign else LACKING
