"""Where each wave's rows lie in a trace, whatever the order of the file."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from difftest.errors import BadInputError
from difftest.trace.arrays import Array, flags, numbers
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from difftest.trace.schema import SCHEMA
from difftest.wording import wave_name

# In the order in which waves are sorted.
KEY_COLUMNS = ("dispatch", "workgroup_z", "workgroup_y", "workgroup_x", "wave")
_PACKED_KEY = np.dtype(f"S{4 * len(KEY_COLUMNS)}")  # big-endian words sort as their bytes do
_RUN = np.dtype([("key", _PACKED_KEY), ("row", "i8"), ("length", "i8"), ("step", "i8"), ("finished", "?")])


class WaveKey(NamedTuple):
    dispatch: int
    workgroup: tuple[int, int, int]
    wave: int

    def __str__(self) -> str:
        return wave_name(*self)


class TraceIndex:
    """Waves are numbered in the order of their keys. A row's *position* is its place among its wave's rows.

    The index holds one entry for each run of consecutive steps, not for each row.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.header = trace.header
        self.batch = lru_cache(maxsize=3)(trace.batch)
        self.nulls = dict.fromkeys(SCHEMA.names, 0)
        self.faulted_rows: list[int] = []
        offsets, runs = [0], [np.empty(0, _RUN)]
        for number in range(trace.batch_count):
            batch = trace.outline(number, (*KEY_COLUMNS, "step", "end"))
            runs.append(self._survey(batch, offsets[-1]))
            offsets.append(offsets[-1] + len(batch))
        self.offsets = np.array(offsets)
        self.rows = offsets[-1]
        self._group(np.concatenate(runs))

    def _survey(self, batch: pa.RecordBatch, offset: int) -> Array:
        for name, column in zip(SCHEMA.names, batch.columns, strict=True):
            self.nulls[name] += column.null_count
        keys = [numbers(batch[name]) for name in KEY_COLUMNS]
        steps = numbers(batch["step"]).view(np.int64)
        begins = np.ones(len(batch), bool)
        begins[1:] = False if batch["step"].null_count else np.diff(steps) != 1
        for key in keys:
            begins[1:] |= key[1:] != key[:-1]
        starts = np.flatnonzero(begins)
        runs = np.zeros(len(starts), _RUN)
        runs["key"] = np.stack([key[starts] for key in keys], axis=1).astype(">u4").view(_PACKED_KEY).ravel()
        runs["row"], runs["step"] = starts + offset, steps[starts]
        runs["length"] = np.diff(starts, append=len(batch))
        last_rows = np.flatnonzero(flags(batch["end"].is_valid()))
        faulted = flags(pc.equal(batch["end"].drop_null(), "faulted"))
        runs["finished"][np.searchsorted(starts, last_rows[~faulted], "right") - 1] = True
        self.faulted_rows += (last_rows[faulted] + offset).tolist()
        return runs

    def _group(self, runs: Array) -> None:
        self.packed_keys, self._file_waves = np.unique(runs["key"], return_inverse=True)
        self.keys = self.packed_keys.view(">u4").reshape(-1, len(KEY_COLUMNS))
        self._file_rows = runs["row"].copy()
        order = np.lexsort((runs["row" if self.nulls["step"] else "step"], self._file_waves))
        self._runs, waves = runs[order], self._file_waves[order]
        self._first_runs = np.searchsorted(waves, np.arange(len(self.keys) + 1))
        before = np.concatenate([[0], np.cumsum(self._runs["length"])])
        self.lengths = np.diff(before[self._first_runs])
        self._positions = before[:-1] - before[self._first_runs[waves]]
        self._file_positions = self._positions[np.argsort(order)]
        if self.nulls["step"]:
            self._runs["step"] = self._positions
        steps = self._runs["step"]
        repeated = (waves[1:] == waves[:-1]) & (steps[1:] < (steps + self._runs["length"])[:-1])
        if repeated.any():
            run = int(repeated.argmax()) + 1
            raise BadInputError(f"{self.trace.name} has two rows for step {steps[run]} of {self.key(waves[run])}")
        self.finished = self._runs["finished"][self._first_runs[1:] - 1]
        self.gapless = (steps == self._positions)[self._first_runs[1:] - 1]
        if len(self.keys) and self.keys[-1, 0] >= len(self.header.dispatches):
            raise BadInputError(f"{self.trace.name} has rows of dispatch {self.keys[-1, 0]}, which its header lacks")

    def key(self, wave: int) -> WaveKey:
        dispatch, z, y, x, number = self.keys[wave].tolist()
        return WaveKey(dispatch, (x, y, z), number)

    def workgroup_of(self, wave: int) -> range:
        """The waves that share a workgroup with this one."""
        return self._sharing(self.keys[wave, :-1])

    def waves_of(self, dispatch: int) -> range:
        return self._sharing(np.array([dispatch], ">u4"))

    def _sharing(self, prefix: Array) -> range:
        bounds = [prefix.tobytes().ljust(_PACKED_KEY.itemsize, fill) for fill in (b"\0", b"\xff")]
        low, high = np.array(bounds, _PACKED_KEY)
        return range(np.searchsorted(self.packed_keys, low), np.searchsorted(self.packed_keys, high, "right"))

    def matches_in(self, other: "TraceIndex") -> Array:
        """For each wave, its number in the other trace, or -1."""
        matches = np.full(len(self.keys), -1)
        _, mine, theirs = np.intersect1d(self.packed_keys, other.packed_keys, True, return_indices=True)
        matches[mine] = theirs
        return matches

    def selected(self, selection: Filter) -> Array:
        """Flags the waves that a filter admits."""
        selected = np.isin(self.keys[:, -1], selection.waves) if selection.waves else np.ones(len(self.keys), bool)
        if chosen := set(selection.workgroups):
            selected &= np.array([tuple(key) in chosen for key in self.keys[:, 3:0:-1].tolist()], bool)
        return selected

    def rows_and_steps(self, wave: int, positions: Array) -> tuple[Array, Array]:
        first, stop = self._first_runs[wave : wave + 2]
        runs = first + np.searchsorted(self._positions[first:stop], positions, "right") - 1
        within = positions - self._positions[runs]
        return self._runs["row"][runs] + within, self._runs["step"][runs] + within

    def waves_and_positions(self, rows: Array) -> tuple[Array, Array]:
        runs = np.searchsorted(self._file_rows, rows, "right") - 1
        return self._file_waves[runs], self._file_positions[runs] + rows - self._file_rows[runs]

    def step_runs(self, wave: int) -> tuple[Array, Array]:
        """The first step and the length of each stretch that was recorded."""
        runs = self._runs[self._first_runs[wave] : self._first_runs[wave + 1]]
        return runs["step"], runs["length"]

    def waves_between(self, start: int, stop: int) -> Array:
        first, last = np.searchsorted(self._file_rows, [start, stop - 1], "right") - 1
        return np.unique(self._file_waves[first : last + 1])

    def extent(self, waves: range) -> tuple[int, int]:
        """The rows of the file between which these waves lie."""
        runs = self._runs[self._first_runs[waves.start] : self._first_runs[waves.stop]]
        return int(runs["row"].min()), int((runs["row"] + runs["length"]).max())

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Cuts a range of rows at the borders of batches."""
        inner = self.offsets[(self.offsets > start) & (self.offsets < stop)]
        return list(pairwise(sorted({start, *inner.tolist(), stop}))) if start < stop else []

    def stores_alike(self, other: "TraceIndex", start: int) -> bool:
        """Whether the batch that starts at this row is, byte for byte, the other trace's at the same place."""
        number = int(np.searchsorted(self.offsets, start, "right")) - 1
        return other.offsets[number:-1][:1].tolist() == [start] and self.trace.stores_alike(other.trace, number)

    def slice(self, start: int, stop: int) -> pa.RecordBatch:
        """Rows of one batch, without a copy."""
        number = int(np.searchsorted(self.offsets, start, "right")) - 1
        return self.batch(number).slice(start - self.offsets[number], stop - start)

    def slices(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        return (self.slice(*span) for span in self.spans(start, stop))

    def take(self, rows: Array) -> pa.RecordBatch:
        order = np.argsort(rows)
        ascending = rows[order]
        pieces = []
        for wanted in np.split(
            ascending, np.flatnonzero(np.diff(np.searchsorted(self.offsets, ascending, "right"))) + 1
        ):
            piece = self.slice(int(wanted[0]), int(wanted[-1]) + 1)
            pieces.append(piece if len(piece) == len(wanted) else piece.take(wanted - wanted[0]))
        taken = pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
        return taken if np.array_equal(rows, ascending) else taken.take(np.argsort(order))
