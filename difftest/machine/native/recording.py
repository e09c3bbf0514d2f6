"""Recording in native code: each row is appended straight to the columns that become an Arrow batch."""

from dataclasses import dataclass
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from difftest.isa.instruction import EXEC, NULL
from difftest.jit.control import count, set_bits, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U16, U32, U64, UNSIGNED, Bool, Int, select
from difftest.semantics.tensor.descriptor import MAX_TRANSFER_BYTES
from difftest.state import flow
from difftest.state.hooks import LaneAccess, Space
from difftest.state.records import (
    FIRST_AGPR,
    FIRST_VECTOR_ID,
    NEVER,
    SCALAR_REGISTERS,
    VECTOR_FILE,
    Exit,
    LaunchRecord,
    WaveRecord,
    Workgroup,
)
from difftest.state.step import Hook, WaveStep

FINISHED, FAULTED = 1, 2  # in the column `end`


class ColumnGroup(NamedTuple):
    """Columns of one length. A batch ends once a group has reached its `batch`; no row adds more than `headroom`."""

    columns: dict[str, type[Int]]
    batch: int
    headroom: int


_MOST_REGISTERS = SCALAR_REGISTERS + 1024
_MOST_ACCESSES = 2 * MAX_TRANSFER_BYTES + 1024  # a tensor transfer of rows of one byte
_ROW = dict.fromkeys(("workgroup_x", "workgroup_y", "workgroup_z", "wave", "listed", "epoch"), U32)
_ROW_STARTS = ("state", "reads", "writes", "memory")  # a column with one of these names holds offsets into that group
_REGISTER: dict[str, type[Int]] = {"register": U16, "lanes": U64, "values": U32}
GROUPS = {
    "rows": ColumnGroup(
        {**_ROW, **dict.fromkeys(("step", "pc", "exec", "order"), U64), **dict.fromkeys(_ROW_STARTS, U32), "end": U8},
        1 << 15,
        1,
    ),
    "reads": ColumnGroup({"values": U16}, 1 << 19, _MOST_REGISTERS),
    "state": ColumnGroup(_REGISTER, 1 << 17, _MOST_REGISTERS),
    "state_values": ColumnGroup({"values": U32}, 1 << 21, 64 * _MOST_REGISTERS),
    "writes": ColumnGroup(_REGISTER, 1 << 17, _MOST_REGISTERS),
    "writes_values": ColumnGroup({"values": U32}, 1 << 21, 64 * _MOST_REGISTERS),
    "memory": ColumnGroup(
        {"space": U8, "store": U8, "size": U32, "lanes": U64, "addresses": U32, "data": U32}, 1 << 17, _MOST_ACCESSES
    ),
    "addresses": ColumnGroup({"values": U64}, 1 << 20, _MOST_ACCESSES),
    "data": ColumnGroup({"values": U8}, 1 << 23, _MOST_ACCESSES + (1 << 16)),
}
COLUMNS = [(name, column) for name, group in GROUPS.items() for column in group.columns]


class Columns(Layout):
    addresses = Array(Pointer, len(COLUMNS))
    lengths = Array(U32, len(GROUPS))
    ordered = Field(U64)  # accesses so far
    launched_scalars = Array(U8, SCALAR_REGISTERS)  # whether a launch sets each
    launched_vectors = Field(U32)
    omits_state = Field(U32)

    def length(self, group: str) -> U32:
        return self.lengths.item(U32, list(GROUPS).index(group))

    def grow(self, group: str, items: U32 | int) -> None:
        self.lengths.set_item(list(GROUPS).index(group), self.length(group) + items)

    def place(self, group: str, column: str, index: U32) -> Pointer:
        return self.addresses.item(Pointer, COLUMNS.index((group, column))) + index * (
            GROUPS[group].columns[column].bits // 8
        )

    def append(self, group: str, **values: Int | int) -> None:
        index = self.length(group)
        for column, kind in GROUPS[group].columns.items():
            value = values[column]
            self.place(group, column, index).store(value.to(kind) if isinstance(value, Int) else kind.of(value))
        self.grow(group, 1)

    def reserve(self, group: str, items: U32 | int) -> Pointer:
        place = self.place(group, "values", self.length(group))
        self.grow(group, items)
        return place

    def add_register(self, group: str, register: U32, mask: U64 | int, values: Pointer, length: int) -> None:
        self.append(group, register=register, lanes=mask, values=self.length(f"{group}_values"))
        self.reserve(f"{group}_values", length).copy_from(values, 4 * length)

    def add_access(self, space: Space, store: bool, size: U32 | int, mask: U64 | int) -> None:
        starts = {"addresses": self.length("addresses"), "data": self.length("data")}
        self.append("memory", space=space, store=store, size=size, lanes=mask, **starts)

    def amend_row(self, column: str, value: Int) -> None:
        self.place("rows", column, self.length("rows") - 1).store(value)


def _columns(wave: WaveRecord) -> Columns:
    return Columns(LaunchRecord(wave.launch).recorder)


def _is_real(register: U32) -> Bool:
    """Constants and the null register come from slots past the end of the scalar file."""
    return (register < SCALAR_REGISTERS) | (register >= FIRST_VECTOR_ID)


@dataclass(frozen=True)
class RecordingHook(Hook):
    def read(self, step: WaveStep, register: U32, dwords: int) -> None:
        with when(_is_real(register)):
            _columns(step.wave).reserve("reads", dwords).store(register.to(U16) + U16.each(range(dwords)))

    def wrote_scalars(self, step: WaveStep, register: U32, dwords: int, values: Pointer) -> None:
        with when(_is_real(register)):
            for dword in count(dwords):
                _columns(step.wave).add_register("writes", register + dword, 0, values + dword * 4, 1)

    def wrote_vectors(self, step: WaveStep, register: U32, dwords: int, values: Pointer, mask: U64) -> None:
        with when(mask != 0):
            for dword in count(dwords):
                lanes = values + dword * 4 * step.lanes
                _columns(step.wave).add_register("writes", register + dword, mask, lanes, step.lanes)

    def accessed_by_lane(self, step: WaveStep, access: LaneAccess, store: bool) -> None:
        columns, size = _columns(step.wave), access.size
        with when(access.mask != 0):
            columns.add_access(access.space, store, size, access.mask)
            columns.reserve("addresses", step.lanes).store(
                select(step.lanes_of(access.mask), access.addresses.to(U64), 0)
            )
            data = columns.reserve("data", size * step.lanes)
            is_whole = (access.mask == step.all_lanes) & (size == access.stride)
            with when(is_whole):
                data.copy_from(access.data, size * step.lanes)
            with when(~is_whole):
                data.clear(size * step.lanes)
                for lane in set_bits(access.mask):
                    (data + lane * size).copy_from(access.data + lane * access.stride, size)

    def accessed_by_wave(
        self, step: WaveStep, space: Space, address: U64, size: U32, data: Pointer, store: bool
    ) -> None:
        columns = _columns(step.wave)
        columns.add_access(space, store, size, 0)
        columns.reserve("addresses", 1).store(address)
        columns.reserve("data", size).copy_from(data, size)

    def ordered(self, step: WaveStep) -> None:
        columns = _columns(step.wave)
        columns.amend_row("order", columns.ordered)
        columns.ordered += 1

    def ended(self, step: WaveStep) -> None:
        _columns(step.wave).amend_row("end", U8.of(FINISHED))


class RowStart(Layout):
    """The record that comes before each recorded instruction."""

    handler = Field(Pointer)
    pc = Field(U64)
    listed = Field(U32)  # where the translation keeps the instruction
    remaining = Field(U32)  # instructions from this one to the end of the block


def _add_state(wave: WaveRecord, lanes: int, is_first: Bool) -> None:
    columns, launch = _columns(wave), LaunchRecord(wave.launch)
    for register in count(SCALAR_REGISTERS):
        exists = (register != NULL) & ((register != EXEC + 1) | (lanes == 64))
        with when(exists & (~is_first | (columns.launched_scalars.item(U8, register) != 0))):
            columns.add_register("state", register, 0, wave.scalars + register * 4, 1)
    files = (
        (0, select(is_first, columns.launched_vectors, launch.vgprs)),
        (FIRST_AGPR, select(is_first, 0, launch.agprs)),
    )
    for first, registers in files:
        for index in count(registers):
            values = wave.pointer + VECTOR_FILE + (index + first) * 4 * lanes
            columns.add_register("state", index + first + FIRST_VECTOR_ID, (1 << lanes) - 1, values, lanes)


@cache
def row_start_handler(lanes: int) -> int:
    def body(pointer: Pointer, record: Pointer) -> None:
        wave, row = WaveRecord(pointer), RowStart(record)
        columns, step = _columns(wave), wave.steps - row.remaining.to(U64)
        with when(step >= wave.watched_step, likely=False):
            wave.stopped_at = record
            flow.leave(wave, Exit.INTERVENE, record)
        # One vector load would stall until the separate stores of these lengths had reached the cache.
        with when(reduce(or_, (columns.length(name) >= group.batch for name, group in GROUPS.items())), likely=False):
            flow.leave(wave, Exit.FLUSH, record)
        ids = {f"workgroup_{axis}": Workgroup(wave.workgroup).id.item(U32, index) for index, axis in enumerate("xyz")}
        columns.append(
            "rows",
            **ids,
            **{group: columns.length(group) for group in _ROW_STARTS},
            wave=wave.index,
            listed=row.listed,
            epoch=wave.epoch,
            step=step,
            pc=row.pc,
            exec=(wave.scalars + 4 * EXEC).load(UNSIGNED[lanes]),
            order=NEVER,
            end=0,
        )
        with when((step == 0) | (step != wave.next_recorded_step), likely=False), when(columns.omits_state == 0):
            _add_state(wave, lanes, step == 0)
        wave.next_recorded_step = step + 1
        flow.run_record(wave, record + RowStart.record_size)

    return native_function(f"row start {lanes}", body)
