"""The instruction that made a NaN or an infinity, as opposed to those that passed it on."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from difftest.analysis.observations import NonFinite
from difftest.analysis.slicing.operands import VALUE_BITS, place_in
from difftest.analysis.values.flow import DataFlow, FlowNode
from difftest.isa.encodings.layout import role_of
from difftest.isa.opcodes import form_of
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Facts
from difftest.trace.arrays import Array
from difftest.trace.header import Header
from difftest.trace.regions import name_address, region_at
from difftest.workload.dtypes import DTYPES, is_float
from difftest.workload.expect import element_text

_FLOATS = "f16", "bf16", "f32", "f64"

Test = Callable[[Array], Array]


class _Occurrence(NamedTuple):
    node: FlowNode
    lane: int
    value: str
    loaded_from: str = ""


def origins(flow: DataFlow, header: Header, element: str, held: Array) -> Iterator[NonFinite]:
    """The flow must have followed just that element. After a NaN's origin comes that of an infinity which led to it."""
    start = next((node for node in reversed(flow.nodes) if node.bits & VALUE_BITS), None)
    tests: list[Test] = [np.isnan, np.isinf] if np.isnan(held.astype(np.float64)).any() else [np.isinf]
    for nth, test in enumerate(tests):
        found = start and (_earliest(start, header, test) or (None if nth else _as_a_constant(start, held)))
        if not found:
            return
        start, is_scalar = found.node, facts_of(found.node.row.instruction).is_scalar
        yield NonFinite(
            **asdict(start.as_step()),
            element=element,
            value=found.value,
            lane=None if is_scalar else found.lane,
            operands=() if start.row.memory else tuple(_operands(flow, start, found.lane)),
            loaded_from=found.loaded_from,
        )


def _givers(node: FlowNode) -> list[FlowNode]:
    return [each for each in node.inputs if each.bits & VALUE_BITS]


def _earliest(start: FlowNode, header: Header, test: Test) -> _Occurrence | None:
    """Goes back through moves and through floats that pass the test. Any other has absorbed what came before."""
    seen, waiting, sightings = {start}, _givers(start), [_in_result(start, test)]
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        is_float_result = facts_of(node.row.instruction).result in _FLOATS
        sightings.append(own := _in_result(node, test) or _in_memory(node, header, test))
        waiting += _givers(node) if own or not is_float_result else ()
    found = {each.node: each for each in sightings if each}
    makers = (each for node, each in found.items() if not _has_ancestor_among(node, found))
    return min(
        makers, key=lambda each: (each.node.row.key.dispatch, each.node.row.epoch, each.node.row.step), default=None
    )


def _has_ancestor_among(node: FlowNode, found: dict[FlowNode, _Occurrence]) -> bool:
    seen, waiting = set(), _givers(node)
    while waiting:
        if (node := waiting.pop()) in found:
            return True
        if node not in seen and facts_of(node.row.instruction).result not in _FLOATS:
            seen.add(node)
            waiting += _givers(node)
    return False


def _giving_lanes(need: Array) -> Array:
    return np.flatnonzero(need & np.uint64(VALUE_BITS))


def _in_result(node: FlowNode, test: Test) -> _Occurrence | None:
    facts = facts_of(node.row.instruction)
    if facts.result not in _FLOATS or node.need is None:
        return None
    names = [name for name in node.row.writes if name in node.needs]
    groups = [list(node.row.writes)[:2]] if facts.result == "f64" else [[name] for name in names]
    for group in groups:
        lanes = _giving_lanes(node.needs.get(group[-1], node.need))
        words = np.stack([np.resize(node.row.writes[name].values, len(node.need)) for name in group], axis=1)[lanes]
        values = words.view(DTYPES[facts.result])
        if facts.merges:  # one half is the result, and the other is as it was
            before = np.resize(node.operands.get(group[0], 0), len(node.need)).astype(np.uint32)[lanes, None]
            values = np.where(words.view(np.uint16) != before.view(np.uint16), values, np.zeros_like(values))
        for nth, half in np.argwhere(test(values.astype(np.float64)))[:1]:
            return _Occurrence(node, int(lanes[nth]), element_text(values[nth, half]))
    return None


def _in_memory(node: FlowNode, header: Header, test: Test) -> _Occurrence | None:
    """Of a load from a buffer of floats that no row has stored to."""
    if node.need is None or any(each.row.memory and not each.row.writes for each in _givers(node)):
        return None
    for access in (each for each in node.row.memory if each.space == "global" and not each.store):
        region = region_at(header, int(access.addresses[0]))
        if region and region.dtype and is_float(dtype := DTYPES[region.dtype]) and access.size % dtype.itemsize == 0:
            assert access.data is not None
            values = np.ascontiguousarray(access.data).view(dtype)
            counts = test(values.astype(np.float64)) & np.isin(access.lanes, [-1, *_giving_lanes(node.need)])[:, None]
            for nth, place in np.argwhere(counts)[:1]:
                address = name_address(header, "global", int(access.addresses[nth] + int(place) * dtype.itemsize))
                return _Occurrence(node, max(int(access.lanes[nth]), 0), element_text(values[nth, place]), address)
    return None


def _as_a_constant(node: FlowNode, held: Array) -> _Occurrence | None:
    """No arithmetic gave it, so it is followed back for as long as the very same bits were moved."""
    bits, found = held.view(f"u{min(held.itemsize, 4)}")[-1], None
    while True:
        holders = (
            (each, int(lane))
            for each in _givers(node)
            for name, need in each.needs.items()
            for lane in _giving_lanes(need)
            if bits in np.resize(each.row.writes[name].values, len(need))[lane : lane + 1].view(bits.dtype)
        )
        if not (holder := next(holders, None)):
            return found
        node, found = holder[0], _Occurrence(*holder, element_text(held[0]))


def _operands(flow: DataFlow, node: FlowNode, lane: int) -> Iterator[tuple[str, str]]:
    """A matrix product reads other lanes than it writes, so it has none to show."""
    facts, instruction = facts_of(node.row.instruction), flow.instruction_at(node.place)
    if facts.terms and facts.terms.rows > 1:
        return
    target, shown = flow.kernels[node.place[0]].code_object.target, dict[str, str]()
    for part in instruction.halves or (instruction,):
        for shape in form_of(part, target).shape.operands:
            names = [name for name in node.operands if place_in(part, role_of(shape.key), name) is not None]
            if names and not (shape.key == "vdst" and facts.merges):
                words = np.array([np.resize(node.operands[name], lane + 1)[lane] for name in names], np.uint32)
                shown.setdefault(":".join(names), _text_of(words, "f16" in shape.style, facts))
    yield from shown.items()


def _text_of(words: Array, is_half: bool, facts: Facts) -> str:
    if is_half or (facts.is_packed and facts.result in ("f16", "bf16")):
        values = words.view(DTYPES["bf16" if facts.result == "bf16" else "f16"])[: 1 + facts.is_packed]
    elif len(words) == 2 and not facts.is_packed:
        values = words.view(np.float64)
    else:  # an exponent is an integer
        values = words.view(np.int32 if 0 < abs(int(words.view(np.int32)[0])) < 1 << 13 else np.float32)
    return ", ".join(map(element_text, values))
