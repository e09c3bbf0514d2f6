"""How the effects of two corresponding rows differ."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from difftest.analysis.history import RegisterHistory
from difftest.analysis.relocation import Relocation
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import ALL_LANES, Array, lane_flags, lanes_of, mask_of
from difftest.trace.row import Access, Row, Write


class Pair(NamedTuple):
    """Corresponding rows. An instruction that one build lacks is paired with the row that comes next there."""

    left: Row
    right: Row
    absent: int | None = None  # the side that lacks the instruction

    @property
    def rows(self) -> tuple[Row, Row]:
        return self.left, self.right

    @property
    def present(self) -> list[tuple[int, Row]]:
        return [(side, row) for side, row in enumerate(self.rows) if side != self.absent]

    @property
    def text(self) -> str | None:
        return next((row.instruction for _, row in self.present if row.instruction), None)


class RegisterDifference(NamedTuple):
    register: str
    lanes: int  # for a scalar register, the bits that differ if it is a lane mask, and otherwise 0
    writes: tuple[Write | None, Write | None]
    scalar: bool


class Bytes(NamedTuple):
    """All that one row loads from or stores to one space, a byte at a time, by lane and then by address."""

    lanes: Array
    addresses: Array
    values: Array | None

    def only(self, kept: Array) -> "Bytes":
        return Bytes(self.lanes[kept], self.addresses[kept], None if self.values is None else self.values[kept])


class MemoryDifference(NamedTuple):
    space: str
    store: bool
    sides: tuple[Bytes, Bytes]
    misplaced: Array  # the lanes whose addresses differ; -1 stands for the whole wave
    common: tuple[Bytes, Bytes]  # the bytes of the other lanes, in step with each other
    unequal: Array  # flags those of them whose data differs

    @property
    def unequal_lanes(self) -> int:
        return lane_mask(self.common[0].lanes[self.unequal])


@dataclass
class Effects:
    registers: list[RegisterDifference] = field(default_factory=list)
    memory: list[MemoryDifference] = field(default_factory=list)
    faulted: tuple[bool, bool] = (False, False)

    def __bool__(self) -> bool:
        return bool(self.registers or self.memory or self.one_faulted)

    @property
    def one_faulted(self) -> bool:
        return self.faulted[0] != self.faulted[1]

    @property
    def address_lanes(self) -> int:
        lanes = union(*(lane_mask(difference.misplaced) for difference in self.memory))
        return lanes or (ALL_LANES if self.one_faulted else 0)

    @property
    def value_lanes(self) -> int:
        """The lanes of results: registers and stored data."""
        registers = (difference.lanes or ALL_LANES for difference in self.registers)
        return union(*registers, *(difference.unequal_lanes for difference in self.memory if difference.store))

    def outside(self, lanes: int) -> "Effects":
        """Leaves out the differences in these lanes. Those of the wave as a whole stay."""

        def kept(numbers: Array) -> Array:
            return ~np.isin(numbers, lanes_of(lanes))

        registers = [
            each._replace(lanes=each.lanes & ~lanes) for each in self.registers if each.lanes & ~lanes or not each.lanes
        ]
        memory = [
            each._replace(
                misplaced=each.misplaced[kept(each.misplaced)], unequal=each.unequal & kept(each.common[0].lanes)
            )
            for each in self.memory
        ]
        return Effects(registers, memory, self.faulted)


def union(*masks: int) -> int:
    result = 0
    for mask in masks:
        result |= mask
    return result


def lane_mask(lanes: Array) -> int:
    return ALL_LANES if (lanes < 0).any() else mask_of(lanes)


def compare_effects(pair: Pair, histories: list[RegisterHistory], relocation: Relocation) -> Effects:
    left, right = (row.end == "faulted" and side != pair.absent for side, row in enumerate(pair.rows))
    effects = Effects(faulted=(left, right))
    ours, theirs = ({} if side == pair.absent else row.writes for side, row in enumerate(pair.rows))
    if ours is not None and theirs is not None and not (left or right):
        for register in {**ours, **theirs}:
            if difference := _register_difference(
                pair, register, (ours.get(register), theirs.get(register)), histories
            ):
                effects.registers.append(difference)
    first, second = ([] if side == pair.absent else row.memory for side, row in enumerate(pair.rows))
    if first is not None and second is not None:
        for space, store in dict.fromkeys((access.space, access.store) for access in first + second):
            sides = bytes_of(first, space, store), bytes_of(second, space, store)
            if moved := memory_difference(space, store, sides, relocation):
                effects.memory.append(moved)
    return effects


def bytes_of(accesses: list[Access], space: str, store: bool) -> Bytes:
    chosen = [access for access in accesses if (access.space, access.store) == (space, store)]
    lanes = np.concatenate([np.empty(0, np.int64), *(np.repeat(access.lanes, access.size) for access in chosen)])
    spans = (access.addresses[:, None] + np.arange(access.size, dtype=np.uint64) for access in chosen)
    addresses = np.concatenate([np.empty(0, np.uint64), *spans], axis=None)
    data = [access.data for access in chosen if access.data is not None]
    values = np.concatenate([np.empty(0, np.uint8), *data], axis=None) if len(data) == len(chosen) else None
    return Bytes(lanes, addresses, values).only(np.lexsort((addresses, lanes)))


def memory_difference(
    space: str, store: bool, sides: tuple[Bytes, Bytes], relocation: Relocation
) -> MemoryDifference | None:
    left, right = sides
    if relocation and space == "global":
        translated = relocation.translate(right.addresses)
        order = np.lexsort((translated, right.lanes))
        right, translated = right.only(order), translated[order]
    else:
        translated = right.addresses
    counts = [np.bincount(side.lanes + 1, minlength=65) for side in sides]
    misplaced = counts[0] != counts[1]
    ours, theirs = ~misplaced[left.lanes + 1], ~misplaced[right.lanes + 1]
    misplaced[left.lanes[ours][left.addresses[ours] != translated[theirs]] + 1] = True
    first, second = (side.only(~misplaced[side.lanes + 1]) for side in (left, right))
    unknown = first.values is None or second.values is None
    unequal = np.zeros(len(first.lanes), bool) if unknown else np.asarray(first.values != second.values)
    if not misplaced.any() and not unequal.any():
        return None
    return MemoryDifference(space, store, (left, right), np.flatnonzero(misplaced) - 1, (first, second), unequal)


def _register_difference(
    pair: Pair, register: str, writes: tuple[Write | None, Write | None], histories: list[RegisterHistory]
) -> RegisterDifference | None:
    """Writing the value that the other side already holds is no difference."""
    if None in writes and not all(history.records(register) for history in histories):
        return None
    size = pair.left.wave_size
    masks = [write.lanes & (2**size - 1) if write else 0 for write in writes]
    touched, undefined, results = masks[0] | masks[1], 0, []
    for write, mask, row, history in zip(writes, masks, pair.rows, histories, strict=True):
        result = np.broadcast_to(write.values if write else np.uint32(0), size)
        if kept := touched & ~mask:
            earlier = history.before(row.position, register, kept)
            undefined |= kept & ~earlier.defined
            result = np.where(lane_flags(mask, size), result, earlier.values)
        results.append(result)
    lanes = mask_of(np.flatnonzero(results[0] != results[1])) & touched | undefined
    if not lanes:
        return None
    if any(write and not write.scalar for write in writes):
        return RegisterDifference(register, lanes, writes, scalar=False)
    first_lane = first_lane_of_mask(pair.text, {name for _, row in pair.present for name in row.writes or ()}, register)
    bits = 0 if first_lane is None else int(results[0][0] ^ results[1][0]) << first_lane
    return RegisterDifference(register, bits & (2**size - 1), writes, scalar=True)


def first_lane_of_mask(text: str | None, written: set[str], register: str) -> int | None:
    """The lane that bit 0 of a scalar result stands for, if the result is a lane mask."""
    if not register.startswith("exec") and not facts_of(text).writes_lane_mask:
        return None
    if numbered := re.fullmatch(r"(\D+)(\d+)", register):
        below = f"{numbered[1]}{int(numbered[2]) - 1}"
        return 32 if below in written else 0
    return {"lo": 0, "hi": 32}.get(register.rpartition("_")[2])
