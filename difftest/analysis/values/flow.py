"""The recorded rows of some workgroups as a graph: each execution, with those that gave it its inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from difftest.analysis.observations import Step
from difftest.analysis.slicing.operands import MOST_ELEMENTS
from difftest.analysis.slicing.sweep import BackwardSweep, Contribution, memory_scope
from difftest.codeobject.kernel import Kernel
from difftest.isa.instruction import Instruction
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import ALL_LANES, Array, flags, lane_flags
from difftest.trace.executed import Executed, executed_rows
from difftest.trace.index import WaveKey
from difftest.trace.row import Access

Place = tuple[int, int]  # of an instruction: its dispatch and pc


@dataclass(eq=False, slots=True)
class FlowNode:
    """One execution of an instruction."""

    row: Executed
    operands: dict[str, Array]  # what each register that it reads held, if anything had been put there
    inputs: list["FlowNode"] = field(default_factory=list)
    masks: list["FlowNode"] = field(default_factory=list)  # the writers of its EXEC
    used: dict[str, set[Place]] = field(default_factory=dict)  # the readers of each result that has any
    need: Array | None = None  # as in a sweep, if it is behind an element that is followed
    needs: dict[str, Array] = field(default_factory=dict)  # of each result

    @property
    def place(self) -> Place:
        return self.row.key.dispatch, self.row.pc

    @property
    def bits(self) -> int:
        return 0 if self.need is None else int(np.bitwise_or.reduce(self.need))

    @property
    def elements(self) -> int:
        """A bit for each that it is behind, in any way."""
        return (self.bits | self.bits >> MOST_ELEMENTS) & (1 << MOST_ELEMENTS) - 1

    def as_step(self) -> Step:
        row, (dispatch, workgroup, wave) = self.row, self.row.key
        return Step(
            dispatch=dispatch, workgroup=workgroup, wave=wave, step=row.step, pc=row.pc, instruction=row.instruction
        )


class Held(NamedTuple):
    """By a register."""

    values: Array
    writers: tuple[tuple[FlowNode, int], ...] = ()  # each with the lanes that are still its own


class DataFlow:
    """The rows must be in the order in which they took effect, and start where their waves do."""

    def __init__(self, kernels: Sequence[Kernel], batches: Iterable[pa.RecordBatch], is_whole: bool) -> None:
        self.kernels, self.is_whole = kernels, is_whole  # whole if no later row was left out
        self._decoded = cache(lambda dispatch, pc: kernels[dispatch].instruction_at(pc))
        self.nodes: list[FlowNode] = []
        self.executions: dict[Place, list[FlowNode]] = defaultdict(list)
        self.registers_at: dict[Place, dict[str, Held]] = {}  # before the first execution
        self._registers: dict[WaveKey, dict[str, Held]] = defaultdict(dict)
        self._stores: dict[object, dict[int, FlowNode]] = defaultdict(dict)
        for batch in batches:
            rows, starts = executed_rows(batch), np.flatnonzero(flags(batch["state"].is_valid()))
            for start, state in zip(starts.tolist(), batch["state"].take(starts).to_pylist(), strict=True):
                launched = {each["register"]: Held(np.array(each["values"], np.uint32)) for each in state}
                self._registers[rows[start].key] = launched
            for row in rows:
                self._add(row)

    def _add(self, row: Executed) -> None:
        registers = self._registers[row.key]
        node = FlowNode(row, {name: registers[name].values for name in row.reads if name in registers})
        if node.place not in self.registers_at:
            self.registers_at[node.place] = registers.copy()
        for name in node.operands:
            for writer, _ in registers[name].writers:
                writer.used.setdefault(name, set()).add(node.place)
                node.inputs.append(writer)
        if not facts_of(row.instruction).is_scalar and "exec_lo" in registers:
            node.masks += (writer for writer, _ in registers["exec_lo"].writers)
        for access in row.memory:
            stores, words = self._stores[memory_scope(row, access)], _words(access)
            if access.store:
                stores.update(dict.fromkeys(words, node))
            elif stores:
                node.inputs += filter(None, dict.fromkeys(map(stores.get, words)))
        for name, write in row.writes.items():
            values, kept = write.values, []
            if name in registers and (rest := ~write.lanes & ALL_LANES >> 64 - len(values)):
                values = np.where(lane_flags(rest, len(values)), registers[name].values, values)
                kept = [(writer, lanes & rest) for writer, lanes in registers[name].writers if lanes & rest]
            registers[name] = Held(values, (*kept, (node, write.lanes)))
        self.nodes.append(node)
        self.executions[node.place].append(node)

    def instruction_at(self, place: Place) -> Instruction:
        instruction: Instruction = self._decoded(*place)
        return instruction

    @cached_property
    def parts(self) -> list[Instruction]:
        """Every instruction that ran, with the halves of a dual one apart."""
        return [part for each in map(self.instruction_at, self.executions) for part in each.halves or (each,)]

    def follow(self, elements: Sequence[range]) -> None:
        """Marks the nodes that are behind these addresses."""
        if self.is_whole:
            _MarkingSweep(self, elements).feed(node.row for node in reversed(self.nodes))

    def read_next(self) -> dict[Place, set[str]]:
        """After each instruction's first execution, the registers that are read before they are written."""
        found: dict[Place, set[str]] = {}
        live: dict[WaveKey, set[str]] = defaultdict(set)
        for node in reversed(self.nodes):
            own = live[node.row.key]
            if node is self.executions[node.place][0]:
                found[node.place] = own.copy()
            own.difference_update(node.row.writes)
            own.update(node.row.reads)
        return found

    def neighbours(self, places: set[Place]) -> Iterator[Place]:
        """The instructions that give these their inputs, or take their results."""
        for node in self.nodes:
            if node.place in places:
                yield from (each.place for each in node.inputs)
            elif any(each.place in places for each in node.inputs):
                yield node.place


class _MarkingSweep(BackwardSweep):
    def __init__(self, flow: DataFlow, elements: Sequence[range]) -> None:
        super().__init__(flow.kernels, elements)
        self._nodes = {id(node.row): node for node in flow.nodes}

    def note(self, execution: Contribution, results: dict[str, Array]) -> None:
        node = self._nodes[id(execution.row)]
        node.need, node.needs = execution.need, results


def _words(access: Access) -> list[int]:
    firsts = access.addresses >> np.uint64(2)
    words: list[int] = (firsts[:, None] + np.arange(-(-access.size // 4), dtype=np.uint64)).ravel().tolist()
    return words
