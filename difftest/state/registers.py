"""Where instructions find a wave's registers. Each is named by its byte offset in the wave."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from difftest.isa.instruction import EXEC
from difftest.jit.builder import builder
from difftest.jit.control import Variable
from difftest.jit.pointers import Pointer
from difftest.jit.speculation import Speculation
from difftest.jit.values import U32, U64, Bool, Int, pair, select, split
from difftest.state.records import VECTOR_FILE


class WaveRegisters:
    def __init__(self, wave: Pointer, lanes: int) -> None:
        self._wave, self._lanes = wave, lanes

    @property
    def exec(self) -> U64:
        return self.scalar(U32.of(4 * EXEC), 0, self._lanes == 64).to(U64)

    def vector(self, offset: U32, dword: int) -> U32:
        return (self._wave + offset + 4 * self._lanes * dword).load(U32, self._lanes)

    def set_vector(self, offset: U32, dword: int, value: U32) -> None:
        (self._wave + offset + 4 * self._lanes * dword).store(value)

    def merge_vector(self, offset: U32, dword: int, value: U32, lanes: Bool, are_active: bool) -> None:
        """Sets only these lanes, which may be just those of EXEC."""
        self.set_vector(offset, dword, select(lanes, value, self.vector(offset, dword)))

    def scalar(self, offset: U32, dword: int, is_wide: bool) -> Int:
        return (self._wave + offset + 4 * dword).load(U64 if is_wide else U32)

    def set_scalars(self, offset: U32, value: Int) -> None:
        """A value with several lanes is as many dwords."""
        (self._wave + offset).store(value)


def _constant(offset: U32) -> int:
    assert offset.constant is not None, "an instruction that indexes registers cannot be fused"
    return offset.constant


class LaneUse(NamedTuple):
    member: int  # of the run
    lanes: U64 | None  # None for all
    writes: bool


class HeldRegisters(WaveRegisters):
    """What is written stays out of the wave until `write_back`."""

    def __init__(self, wave: Pointer, lanes: int, speculation: Speculation) -> None:
        super().__init__(wave, lanes)
        self._speculation = speculation
        self.values: dict[int, U32] = {}
        self.written: dict[int, None] = {}
        self.inputs: dict[int, int] = {}  # those that are read from the wave, and the first `reader` of each
        self.reader, self._latest_writes = 0, set[int]()
        self.lane_uses: dict[int, list[LaneUse]] = {}  # of the vectors, in order
        self._masks: dict[tuple[str, ...], U64 | None] = {}  # so that one value of EXEC has one name
        self.exec_halves = range(4 * EXEC, 4 * EXEC + lanes // 8, 4)
        self._unmerged: dict[int, U32] = {}  # right only in the active lanes, but simpler, and they keep their shapes
        self._uncertain: dict[int, Variable[U32]] = {}  # which the instruction at hand writes within a branch

    @property
    def updated(self) -> list[int]:
        """Those that were read, and only then written."""
        return [offset for offset in self.inputs if offset in self.written]

    @contextmanager
    def instruction(self, is_lane_by_lane: bool) -> Iterator[None]:
        self._before_branch, self._is_lane_by_lane = builder().gap(), is_lane_by_lane
        before = self.name_of_exec
        if (name := tuple(before)) not in self._masks:
            mask = self.exec
            self._masks[name] = None if mask.constant == (1 << self._lanes) - 1 else mask
        self._active = self._masks[name]
        yield
        self.values |= {offset: variable.value for offset, variable in self._uncertain.items()}
        self._uncertain = {}
        if self.name_of_exec != before:
            self._unmerged.clear()

    @contextmanager
    def undone(self) -> Iterator[dict[int, U32]]:
        """What the instruction writes within this goes into the result instead."""
        kept, results = (self.values.copy(), self.written.copy(), self._unmerged.copy()), dict[int, U32]()
        self._latest_writes.clear()
        yield results
        results |= {offset: self.read(offset) for offset in sorted(self._latest_writes)}
        (self.values, self.written, self._unmerged), self._uncertain = kept, {}

    @property
    def name_of_exec(self) -> list[str]:
        return [self.read(half).ir for half in self.exec_halves]

    def stored(self, offset: int) -> U32:
        return (self._wave + offset).load(U32, self._lanes if offset >= VECTOR_FILE else 1)

    def read(self, offset: int) -> U32:
        if offset in self._uncertain:
            return self._uncertain[offset].value
        if offset not in self.written:
            self.inputs.setdefault(offset, self.reader)
        if offset in self.values:
            return self.values[offset]
        value = self.stored(offset)
        if self._speculation.is_certain:
            self._hold(offset, value)
        return value

    def _hold(self, offset: int, value: U32) -> None:
        self.values[offset], self._before_branch = value, builder().gap()

    def _write(self, offset: int, value: U32) -> None:
        if not self._speculation.is_certain and offset not in self._uncertain:
            with builder().filling(self._before_branch):
                self._uncertain[offset] = Variable(
                    self.values[offset] if offset in self.values else self.stored(offset)
                )
            if offset not in self.written:
                self.inputs.setdefault(offset, self.reader)
        self.written[offset] = None
        self._unmerged.pop(offset, None)
        self._latest_writes.add(offset)
        if offset in self._uncertain:
            self._uncertain[offset].value = value
        else:
            self._hold(offset, value)

    def vector(self, offset: U32, dword: int) -> U32:
        place = _constant(offset) + 4 * self._lanes * dword
        self._note_use(place, self._active if self._is_lane_by_lane else None, writes=False)
        return self._unmerged[place] if self._is_lane_by_lane and place in self._unmerged else self.read(place)

    def merge_vector(self, offset: U32, dword: int, value: U32, lanes: Bool, are_active: bool) -> None:
        place = _constant(offset) + 4 * self._lanes * dword
        self._note_write(place, self._active, is_certain=are_active)
        self._write(place, select(lanes, value, self.read(place)))
        if are_active and place not in self._uncertain:
            self._unmerged[place] = value

    def set_vector(self, offset: U32, dword: int, value: U32) -> None:
        self._note_write(place := _constant(offset) + 4 * self._lanes * dword, None)
        self._write(place, value)

    def _note_use(self, offset: int, lanes: U64 | None, writes: bool) -> None:
        self.lane_uses.setdefault(offset, []).append(LaneUse(self.reader, lanes, writes))

    def _note_write(self, offset: int, lanes: U64 | None, is_certain: bool = True) -> None:
        """If nobody knows which lanes it sets, it counts as reading and writing them all."""
        if not (is_certain and self._speculation.is_certain):
            self._note_use(offset, lanes := None, writes=False)
        self._note_use(offset, lanes, writes=True)

    def scalar(self, offset: U32, dword: int, is_wide: bool) -> Int:
        low = self.read(place := _constant(offset) + 4 * dword)
        return U64.of(pair(low, self.read(place + 4))) if is_wide else low

    def set_scalars(self, offset: U32, value: Int) -> None:
        dwords = (dword for lane in range(value.lanes) for dword in split(value.lane(lane)))
        for index, dword in enumerate(dwords):
            self._write(_constant(offset) + 4 * index, dword)

    def settle(self) -> None:
        """It may give up, which `write_back` then never does."""
        self.values |= {offset: self._speculation.cheapest(self.values[offset]) for offset in self.written}

    def write_back(self, offsets: Iterable[int]) -> None:
        for offset in offsets:
            (self._wave + offset).store(self.values[offset])
