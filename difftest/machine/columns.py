"""The buffers that native code records into, and their conversion to Arrow."""

import ctypes
import weakref
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from difftest.isa.targets import Target
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.lowering import register_names
from difftest.machine.native.recording import COLUMNS, GROUPS, Columns
from difftest.state.hooks import Space
from difftest.state.records import NEVER
from difftest.trace.schema import MEMORY_ACCESS, REGISTER_VALUE, SCHEMA

_ENDS = [None, "finished", "faulted"]


def _arrow(values: NDArray[Any], kind: pa.DataType, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [_bitmap(valid), pa.py_buffer(values)])


def _bitmap(bits: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if bits is None else pa.py_buffer(np.packbits(bits, bitorder="little"))


class ColumnBuffers:
    def __init__(self, target: Target) -> None:
        self.shared = Columns.new()
        self.address = ctypes.addressof(self.shared)
        self._names = pa.array(register_names(target), pa.string())
        self._buffers: dict[tuple[str, str], NDArray[Any]] = {}
        self._lent: list[weakref.ref[NDArray[Any]]] = []
        self._allocate()

    def _allocate(self) -> None:
        for index, (name, column) in enumerate(COLUMNS):
            group, width = GROUPS[name], GROUPS[name].columns[column].bits // 8
            self._buffers[name, column] = zeros((group.batch + group.headroom) * width).view(f"u{width}")
            self.shared.addresses[index] = address_of(self._buffers[name, column])

    def ends_with(self, workgroup: tuple[int, ...], wave: int, step: int) -> bool:
        names = "workgroup_x", "workgroup_y", "workgroup_z", "wave", "step"
        return self.length("rows") > 0 and [self["rows", name][-1] for name in names] == [*workgroup, wave, step]

    def length(self, group: str) -> int:
        return int(self.shared.lengths[list(GROUPS).index(group)])

    def __getitem__(self, key: tuple[str, str]) -> NDArray[Any]:
        view = self._buffers[key][: self.length(key[0])]
        self._lent.append(weakref.ref(view))
        return view

    def start_batch(self) -> None:
        """Batches are not copies. A sink that has written one out lets go of it, and its memory serves again."""
        if any(view() is not None for view in self._lent):
            self._allocate()
        self._lent.clear()
        self.shared.lengths[:] = [0] * len(GROUPS)

    def batch(self, dispatch: int, listing: pa.Array) -> pa.RecordBatch:
        order, state_starts = self["rows", "order"], self._offsets("rows", "state", "state")
        accesses = [
            self._named([space.name.lower() for space in Space], "memory", "space"),
            pa.Array.from_buffers(pa.bool_(), self.length("memory"), [None, _bitmap(self["memory", "store"] != 0)]),
            self._column("memory", "size"),
            self._column("memory", "lanes"),
            self._lists("memory", "addresses", "addresses", self._column("addresses", "values")),
            pa.Array.from_buffers(
                pa.binary(),
                self.length("memory"),
                [
                    None,
                    pa.py_buffer(self._offsets("memory", "data", "data")),
                    pa.py_buffer(self["data", "values"]),
                ],
            ),
        ]
        built = {
            "dispatch": _arrow(np.full(len(order), dispatch, np.uint32), pa.uint32()),
            "instruction": listing.take(self._column("rows", "listed")),
            "order": _arrow(order, pa.uint64(), order != NEVER),
            "state": self._lists("rows", "state", "state", self._registers("state"), np.diff(state_starts) != 0),
            "reads": self._lists("rows", "reads", "reads", self._names.take(self._column("reads", "values"))),
            "writes": self._lists("rows", "writes", "writes", self._registers("writes")),
            "memory": self._lists(
                "rows", "memory", "memory", pa.StructArray.from_arrays(accesses, fields=list(MEMORY_ACCESS))
            ),
            "end": self._named(_ENDS, "rows", "end"),
        }
        arrays = [built[name] if name in built else self._column("rows", name) for name in SCHEMA.names]
        return pa.RecordBatch.from_arrays(arrays, schema=SCHEMA)

    def _column(self, group: str, column: str) -> pa.Array:
        return _arrow(self[group, column], pa.from_numpy_dtype(self[group, column].dtype))

    def _named(self, names: list[Any], group: str, column: str) -> pa.Array:
        return pa.array(names, pa.string()).take(self._column(group, column))

    def _offsets(self, group: str, column: str, items: str) -> NDArray[np.int32]:
        return np.append(self[group, column].view(np.int32), np.int32(self.length(items)))

    def _lists(
        self, group: str, column: str, items: str, values: pa.Array, valid: NDArray[np.bool_] | None = None
    ) -> pa.Array:
        buffers = [_bitmap(valid), pa.py_buffer(self._offsets(group, column, items))]
        return pa.Array.from_buffers(pa.list_(values.type), self.length(group), buffers, children=[values])

    def _registers(self, group: str) -> pa.Array:
        values = self._lists(group, "values", f"{group}_values", self._column(f"{group}_values", "values"))
        arrays = [self._names.take(self._column(group, "register")), self._column(group, "lanes"), values]
        return pa.StructArray.from_arrays(arrays, fields=list(REGISTER_VALUE))
