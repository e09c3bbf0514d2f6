"""What a register held before a row, found by looking back through the wave only when asked."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from difftest.trace.arrays import ALL_LANES, Array, flags, flattened, lane_flags, lengths, numbers
from difftest.trace.header import register_stem
from difftest.trace.row import Write
from difftest.trace.wave import Wave


@dataclass
class Traced:
    """A register's lanes; a scalar is repeated in all of them. The masks say where each lane came from."""

    values: Array
    scalar: bool = False
    written: int = 0  # by a recorded row
    launched: int = 0  # in the state that the wave started with
    resumed: int = 0  # in the state after a gap
    untouched: int = 0  # never written
    zeroed: bool = False
    producer: int | None = None  # the position of the latest row that wrote any of the lanes

    @property
    def defined(self) -> int:
        return self.written | self.launched | self.resumed

    @property
    def known(self) -> int:
        return self.defined | (self.untouched if self.zeroed else 0)

    def fill(self, write: Write, lanes: int) -> int:
        np.copyto(self.values, write.values, where=lane_flags(lanes, len(self.values)))
        self.scalar = write.scalar
        return lanes


class _Table(NamedTuple):
    """The register writes of one chunk."""

    fences: Array  # positions before which earlier rows tell nothing
    writes: dict[str, tuple[Array, Array]]  # positions and lane masks


class RegisterHistory:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._table = lru_cache(maxsize=64)(self._tabulate)
        self._row = lru_cache(maxsize=8)(wave.row)

    def records(self, register: str) -> bool:
        unrecorded = self._wave.waves.header.unrecorded
        return not unrecorded or register_stem(register) not in unrecorded

    def before(self, position: int, register: str, lanes: int = ALL_LANES) -> Traced:
        size = self._wave.dispatch.wave_size
        value = Traced(np.zeros(size, np.uint32), zeroed=self._wave.waves.header.zeroed)
        if not self.records(register):
            return value
        wanted = lanes & (2**size - 1)
        for start in reversed(self._wave.chunk_starts(position + 1)):
            table = self._table(start)
            fence = int(table.fences[table.fences <= position].max(initial=-1))
            positions, masks = table.writes.get(register, (np.empty(0, np.int64), np.empty(0, np.uint64)))
            first, stop = np.searchsorted(positions, [fence, position])
            while len(hits := np.flatnonzero(masks[first:stop] & np.uint64(wanted))):
                stop = first + hits[-1]
                write = (self._row(int(positions[stop])).writes or {}).get(register)
                if write is None:
                    return value
                value.written |= value.fill(write, write.lanes & wanted)
                value.producer = max(value.producer or 0, int(positions[stop]))
                wanted &= ~write.lanes
            if wanted and fence >= 0:
                self._fill_from_state(value, fence, register, wanted)
            if not wanted or fence >= 0:
                break
        return value

    def _fill_from_state(self, value: Traced, position: int, register: str, lanes: int) -> None:
        row = self._row(position)
        write = (row.state or {}).get(register)
        if write and row.step == 0:
            value.launched = value.fill(write, lanes)
        elif write:
            value.resumed = value.fill(write, lanes)
        elif row.step == 0:
            value.untouched = lanes
            value.zeroed &= row.state is not None

    def _tabulate(self, start: int) -> _Table:
        chunk = self._wave.chunk(start)
        batch = chunk.batch
        fenced = flags(batch["state"].is_valid()).copy()
        fenced[1:] |= (np.diff(chunk.steps) != 1) | flags(batch["writes"].is_null())[:-1]
        previous = self._wave.row(start - 1) if start else None
        fenced[0] |= previous is None or previous.step + 1 != chunk.steps[0] or previous.writes is None

        entries, rows = flattened(batch["writes"])
        names, lanes, values = entries.flatten()
        masks = numbers(pc.coalesce(lanes, batch["exec"].take(rows)), ALL_LANES)
        masks = np.where(lengths(values) <= 1, np.uint64(ALL_LANES), masks)
        encoded = names.fill_null("").dictionary_encode()
        codes = numbers(encoded.indices)
        order = np.argsort(codes, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        registers = zip(encoded.dictionary.to_pylist(), groups, strict=False)
        return _Table(
            start + np.flatnonzero(fenced), {name: (start + rows[group], masks[group]) for name, group in registers}
        )
