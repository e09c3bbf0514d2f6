"""Changes what one dynamic instruction did: to plant a fault, or to adopt a captured value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from difftest.errors import BadInputError
from difftest.machine.columns import ColumnBuffers
from difftest.machine.launch import ResidentCluster, workgroup_of
from difftest.machine.lowering import register_names
from difftest.state.hooks import Space
from difftest.state.records import FIRST_VECTOR_ID
from difftest.trace.row import Access
from difftest.workload.model import Dim3


class View:
    """The instruction that has just taken effect. The setters change the machine and the recorded row alike."""

    def __init__(self, columns: ColumnBuffers, cluster: ResidentCluster, step: int) -> None:
        self._columns, self._cluster, self._wave = columns, cluster, cluster.current
        self._names = register_names(cluster.launch.dispatch.kernel.code_object.target)
        if not columns.ends_with(workgroup_of(self._wave), self._wave.index, step):
            raise BadInputError(f"step {step} was not recorded, or waited at a barrier, so it cannot be changed")

    def _lanes(self, mask: int) -> list[int]:
        return [lane for lane in range(self._cluster.launch.lanes) if mask >> lane & 1] or [0]

    def written(self) -> dict[str, NDArray[np.uint32]]:
        """What each register that it wrote now holds."""
        columns, names = self._columns, self._names
        registers = columns["writes", "register"][columns["rows", "writes"][-1] :].tolist()
        return {
            names[register]: np.array([self._wave.scalars[register]], np.uint32)
            if register < FIRST_VECTOR_ID
            else self._cluster.vector_file(self._wave)[register - FIRST_VECTOR_ID].copy()
            for register in registers
        }

    def set_register(self, name: str, values: ArrayLike) -> None:
        """For a register that it wrote. Lanes that it did not write stay as they are."""
        columns, names = self._columns, self._names
        entries = range(columns["rows", "writes"][-1], columns.length("writes"))
        entry = next(
            (entry for entry in reversed(entries) if names[columns["writes", "register"][entry]] == name), None
        )
        if entry is None:
            raise BadInputError(f"the instruction did not write {name}")
        register, lanes = names.index(name), self._lanes(int(columns["writes", "lanes"][entry]))
        new = np.asarray(values, np.uint32).reshape(-1)[lanes]
        columns["writes_values", "values"][columns["writes", "values"][entry] :][lanes] = new
        if register < FIRST_VECTOR_ID:
            self._wave.scalars[register] = int(new[0])
        else:
            self._cluster.vector_file(self._wave)[register - FIRST_VECTOR_ID, lanes] = new

    def set_stored(self, access: int, data: bytes) -> None:
        """For a store, by its index in the row's `memory`, with data laid out as it is there."""
        columns, wave = self._columns, self._wave
        entry = int(columns["rows", "memory"][-1]) + access
        if not (access >= 0 and entry < columns.length("memory") and columns["memory", "store"][entry]):
            raise BadInputError(f"access {access} of the instruction is not a store")
        space, size = Space(columns["memory", "space"][entry]), int(columns["memory", "size"][entry])
        for lane in self._lanes(int(columns["memory", "lanes"][entry])):
            address = int(columns["addresses", "values"][columns["memory", "addresses"][entry] + lane])
            if space is Space.GLOBAL:
                memory = self._cluster.launch.space.bytes_at(address, size)
            else:
                base = wave.lds if space is Space.LDS else wave.scratch + lane * wave.scratch_size
                memory = self._cluster.bytes_at(base + address, size)
            recorded = columns["data", "values"][columns["memory", "data"][entry] + lane * size :][:size]
            memory[:] = recorded[:] = np.frombuffer(data, np.uint8, size, lane * size)

    def accesses(self) -> list[Access]:
        """The row's `memory`."""
        columns, found = self._columns, []
        for entry in range(columns["rows", "memory"][-1], columns.length("memory")):
            space, store, size, mask, first, start = (
                int(columns["memory", name][entry]) for name in ("space", "store", "size", "lanes", "addresses", "data")
            )
            is_last = entry + 1 == columns.length("memory")
            addresses = columns["addresses", "values"][
                first : None if is_last else columns["memory", "addresses"][entry + 1]
            ]
            data = columns["data", "values"][start:][: size * len(addresses)].reshape(len(addresses), size)
            found.append(Access.of(Space(space).name.lower(), bool(store), data.shape[1], mask, addresses, data))
        return found

    def note_moved(self, access: int, lanes: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        """Changes only the row: what these lanes loaded or stored."""
        columns, size = self._columns, data.shape[1]
        recorded = columns["data", "values"][columns["memory", "data"][int(columns["rows", "memory"][-1]) + access] :]
        recorded[size * np.maximum(lanes, 0)[:, None] + np.arange(size)] = data


@dataclass(frozen=True)
class Intervention:
    dispatch: int
    workgroup: Dim3
    wave: int
    step: int
    act: Callable[[View], None]
    pc: int | None = None  # if given, nothing happens unless that step was a recorded one at this pc
