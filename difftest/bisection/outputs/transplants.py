"""Finds what a right build computed in place of a doubted result, so that an experiment can put that in."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from difftest.analysis.values.counterparts import Counterparts, are_telling, results_of
from difftest.analysis.values.flow import DataFlow, FlowNode
from difftest.machine.intervention import Intervention, View
from difftest.trace.arrays import Array

_MOST_DONORS = 3  # of each kind
_MOST_EXECUTIONS = 2000


class Transplant(NamedTuple):
    donor: FlowNode  # in the right run
    register: str
    values: dict[FlowNode, Array]  # for executions of the doubted instruction

    @property
    def interventions(self) -> list[Intervention]:
        return [
            Intervention(*node.row.key, node.row.step, partial(_put, self.register, values))
            for node, values in self.values.items()
        ]


def _put(register: str, values: Array, view: View) -> None:
    if register in view.written():
        view.set_register(register, values)


class Donors:
    def __init__(self, flow: DataFlow, right: DataFlow) -> None:
        """Only a result that the wrong run lacks can be what it should have had."""
        self._flow, self._right, ours = flow, right, Counterparts(flow)
        self._lone = [
            (node, name)
            for node in right.nodes
            for name, result in results_of(node).items()
            if name in node.used and (node.need is not None or not right.is_whole)
            if not ours.has_register(node.row.key, node.row.writes[name].values)
            if not are_telling(result.values).all() or not ours.has_values(result.values).all()
        ]

    def for_result_of(self, node: FlowNode) -> Iterator[Transplant]:
        names = [name for name in results_of(node) if name in (node.needs or node.used)]
        if names and len(self._flow.executions[node.place]) <= _MOST_EXECUTIONS:
            yield from self._in_the_same_lanes(node, names[0])
            yield from self._from_the_same_operand(node, names[0])

    def _in_the_same_lanes(self, node: FlowNode, register: str) -> Iterator[Transplant]:
        """From an instruction of the same wave that reads the same, gives the same in most lanes, or is used alike."""
        ours = node.row.writes[register].values
        operands = [each for each in node.operands.values() if each.any()]
        used_alike = _read_beside(self._right, _read_beside(self._flow, {ours.tobytes()}))

        def likeness(donor: FlowNode, name: str) -> float:
            theirs = donor.row.writes[name].values
            shared = sum(any(_are_alike(own, each) for each in donor.operands.values()) for own in operands)
            agreeing = 2 * float(np.mean(theirs == ours)) if len(np.unique(theirs)) > 2 else 0
            shared += 2 * (theirs.tobytes() in used_alike)
            return (shared + agreeing) * (2 if self._name(donor) == self._flow.instruction_at(node.place).name else 1)

        fitting = (
            (likeness(donor, name), -nth, donor, name)
            for nth, (donor, name) in enumerate(self._lone)
            if donor.row.key == node.row.key and _fits(donor.row.writes[name].values, ours)
        )
        for _, _, donor, name in sorted((each for each in fitting if each[0]), reverse=True)[:_MOST_DONORS]:
            mine, theirs, values = _by_wave(self._flow, node), _by_wave(self._right, donor), {}
            offset = theirs[node.row.key].index(donor) - mine[node.row.key].index(node)
            for key, executions in mine.items():
                for nth, each in enumerate(executions, offset):
                    if 0 <= nth < len(theirs[key]) and (write := theirs[key][nth].row.writes.get(name)):
                        active = write.values[(write.lanes & -write.lanes).bit_length() - 1 :]
                        values[each] = np.resize(write.values if len(ours) > 1 else active, len(ours))
            yield Transplant(donor, register, values)

    def _from_the_same_operand(self, node: FlowNode, register: str) -> Iterator[Transplant]:
        """Lane by lane, from whichever execution of some opcode read the same telling value."""
        size, kinds = len(node.row.writes[register].values), Counter[tuple[str, str, int, int]]()
        donors: dict[tuple[str, int, int], list[tuple[FlowNode, Array, Array]]] = defaultdict(list)
        for donor, name in self._lone:
            results = donor.row.writes[name].values
            for nth, keys in enumerate(donor.operands.values()):
                if len(keys) == len(results) > 1:
                    donors[self._name(donor), nth, list(donor.row.writes).index(name)].append((donor, keys, results))
        for operand, values in node.operands.items():
            wanted = values[are_telling(values)]
            for kind, own in donors.items() if len(values) == size and len(wanted) else ():
                kinds[operand, *kind] = int(np.isin(wanted, np.concatenate([keys for _, keys, _ in own])).sum())
        for (operand, opcode, nth, place), _ in (+kinds).most_common(_MOST_DONORS):
            own = donors[opcode, nth, place][::-1]
            table = {key: value for _, keys, results in own for key, value in zip(keys.tolist(), results, strict=True)}
            found = {
                each: np.array(list(map(table.get, each.operands[operand].tolist(), each.row.writes[register].values)))
                for each in self._flow.executions[node.place]
                if operand in each.operands and register in each.row.writes
            }
            donor = max(own, key=lambda each: int(np.isin(each[1], node.operands[operand]).sum()))[0]
            yield Transplant(donor, register, found)

    def _name(self, donor: FlowNode) -> str:
        return self._right.instruction_at(donor.place).name


def _read_beside(flow: DataFlow, registers: set[bytes]) -> set[bytes]:
    """The other telling operands of whatever reads a register with such contents."""
    every = ([each.tobytes() for each in node.operands.values() if are_telling(each).any()] for node in flow.nodes)
    return {each for own in every if not registers.isdisjoint(own) for each in own} - registers


def _are_alike(ours: Array, theirs: Array) -> bool:
    return _fits(ours, theirs) and bool((ours == theirs).all())


def _fits(ours: Array, theirs: Array) -> bool:
    return len(ours) == len(theirs) or 1 in (len(ours), len(theirs))


def _by_wave(flow: DataFlow, node: FlowNode) -> dict[object, list[FlowNode]]:
    found = defaultdict[object, list[FlowNode]](list)
    for each in flow.executions[node.place]:
        found[each.row.key].append(each)
    return found
