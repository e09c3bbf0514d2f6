"""One row as Python values. Each column is decoded when it is first asked for."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from difftest.errors import BadInputError
from difftest.trace.arrays import ALL_LANES, Array, lane_flags
from difftest.trace.index import WaveKey
from difftest.trace.schema import MAX_ACCESS_BYTES


class Write(NamedTuple):
    lanes: int  # every lane, for a scalar register
    values: Array

    @property
    def scalar(self) -> bool:
        return len(self.values) == 1


class Access(NamedTuple):
    space: str
    store: bool
    size: int
    lanes: Array  # those that reached memory; -1 for an access that the wave makes as a whole
    addresses: Array  # one for each of `lanes`
    data: Array | None  # a row of bytes for each of `lanes`

    @classmethod
    def of(cls, space: str, store: bool, size: int, mask: int, addresses: Array, data: Array | None) -> Self:
        """From an address and a row of bytes for every lane, or for the wave as a whole."""
        whole = len(addresses) == 1
        kept = np.arange(1) if whole else np.flatnonzero(lane_flags(mask, len(addresses)))
        return cls(space, store, size, kept - whole, addresses[kept], None if data is None else data[kept])


class Row:
    """A property is None where the trace does not know it."""

    def __init__(self, batch: pa.RecordBatch, offset: int, key: WaveKey, wave_size: int, position: int, step: int):
        self._batch = batch
        self._offset = offset
        self.key = key
        self.wave_size = wave_size
        self.position = position
        self.step = step

    def _cell(self, column: str) -> Any:
        return self._batch[column][self._offset].as_py()

    @cached_property
    def pc(self) -> int | None:
        pc: int | None = self._cell("pc")
        return pc

    @cached_property
    def instruction(self) -> str | None:
        text: str | None = self._cell("instruction")
        return text

    @cached_property
    def exec(self) -> int | None:
        mask: int | None = self._cell("exec")
        return None if mask is None else mask & (2**self.wave_size - 1)

    @property
    def epoch(self) -> int:
        return self._cell("epoch") or 0

    @property
    def end(self) -> str | None:
        end: str | None = self._cell("end")
        return end

    @cached_property
    def reads(self) -> list[str] | None:
        names = self._cell("reads")
        return None if names is None else list(filter(None, names))

    @cached_property
    def state(self) -> dict[str, Write] | None:
        entries = self._cell("state")
        if entries is None:
            return None
        return {entry["register"]: self._write(entry, ALL_LANES) for entry in entries if _has_values(entry)}

    @cached_property
    def writes(self) -> dict[str, Write] | None:
        entries = self._cell("writes")
        if entries is None or not all(map(_has_values, entries)):
            return None
        writes: dict[str, Write] = {}
        for entry in entries:
            write = self._write(entry, self._lanes(entry))
            if (earlier := writes.get(entry["register"])) and len(earlier.values) == len(write.values):
                merged = np.where(lane_flags(write.lanes, len(write.values)), write.values, earlier.values)
                write = Write(earlier.lanes | write.lanes, merged)
            writes[entry["register"]] = write
        return writes

    @cached_property
    def memory(self) -> list[Access] | None:
        entries = self._cell("memory")
        needed = ("space", "store", "size", "addresses")
        if entries is None or any(entry is None or entry[name] is None for entry in entries for name in needed):
            return None
        return [self._access(entry) for entry in entries]

    def _lanes(self, entry: dict[str, Any]) -> int:
        return next(mask for mask in (entry["lanes"], self.exec, ALL_LANES) if mask is not None)

    def _write(self, entry: dict[str, Any], lanes: int) -> Write:
        values = self._per_lane(entry["values"], np.uint32, f"values of {entry['register']}")
        return Write(ALL_LANES if len(values) == 1 else lanes & (2**self.wave_size - 1), values)

    def _access(self, entry: dict[str, Any]) -> Access:
        addresses, size, data = self._per_lane(entry["addresses"], np.uint64, "addresses"), entry["size"], entry["data"]
        if not 0 < size * len(addresses) <= MAX_ACCESS_BYTES:
            raise self._malformed(f"an access of {size * len(addresses):,} bytes, not 1 to {MAX_ACCESS_BYTES:,}")
        if data is not None and len(data) != size * len(addresses):
            raise self._malformed(f"{len(data)} bytes of data for {len(addresses)} addresses of {size} bytes")
        rows = None if data is None else np.frombuffer(data, np.uint8).reshape(len(addresses), size)
        return Access.of(entry["space"], entry["store"], size, self._lanes(entry), addresses, rows)

    def _per_lane(self, items: list[int], dtype: type[np.integer[Any]], what: str) -> Array:
        if len(items) not in (1, self.wave_size):
            raise self._malformed(f"{len(items)} {what}, where a wave has {self.wave_size} lanes")
        try:
            return np.array(items, dtype)
        except TypeError as error:
            raise self._malformed(f"a null among the {what}") from error

    def _malformed(self, problem: str) -> BadInputError:
        return BadInputError(f"the trace is malformed: step {self.step} of {self.key} has {problem}")


def _has_values(entry: dict[str, Any] | None) -> bool:
    return entry is not None and entry["register"] is not None and entry["values"] is not None


def canonical(instruction: str | None) -> str:
    """Tools differ in case and spacing."""
    return " ".join((instruction or "").lower().split())
