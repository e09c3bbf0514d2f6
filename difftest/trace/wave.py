"""The rows of one wave in the order of its steps, read a chunk at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from difftest.trace.arrays import Array, numbers, within
from difftest.trace.executed import Executed, executed_rows
from difftest.trace.header import Filter
from difftest.trace.index import TraceIndex, WaveKey
from difftest.trace.reader import Trace
from difftest.trace.row import Row

CHUNK_ROWS = 4096

_ROWS_AT_ONCE = 128  # a reader often stops within a few steps


class Chunk(NamedTuple):
    start: int  # the position of its first row
    batch: pa.RecordBatch
    steps: Array
    pcs: Array


class Waves(TraceIndex):
    """An indexed trace, with the few chunks that are in memory."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.chunk = lru_cache(maxsize=16)(self._read_chunk)

    def __getitem__(self, number: int) -> "Wave":
        return Wave(self, int(number))

    def named(self, key: WaveKey) -> "Wave":
        return next(self[number] for number in self.waves_of(key.dispatch) if self.key(number) == key)

    def locate(self, row: int) -> tuple["Wave", int]:
        """The wave and position of a row of the file."""
        waves, positions = self.waves_and_positions(np.array([row]))
        return self[waves[0]], int(positions[0])

    def select(self, selection: Filter, dispatch: int | None = None, first_step: int = 0) -> Iterator[Row]:
        """The rows that a filter admits, a wave at a time."""
        for number in np.flatnonzero(self.selected(selection) & (dispatch is None or self.keys[:, 0] == dispatch)):
            wave = self[int(number)]
            for chunk in map(wave.chunk, wave.chunk_starts(wave.length)):
                offsets = np.flatnonzero(within(chunk.pcs, selection.pcs) & (chunk.steps >= first_step))
                yield from map(wave.row, (chunk.start + offsets).tolist())

    def _read_chunk(self, wave: int, start: int) -> Chunk:
        rows, steps = self.rows_and_steps(wave, np.arange(start, min(start + CHUNK_ROWS, self.lengths[wave])))
        batch = self.take(rows)
        return Chunk(start, batch, steps, numbers(batch["pc"]).view(np.int64))


class Wave:
    def __init__(self, waves: Waves, number: int) -> None:
        self.waves = waves
        self.number = number
        self.key = waves.key(number)
        self.dispatch = waves.header.dispatches[self.key.dispatch]
        self.finished = bool(waves.finished[number])
        self.length = int(waves.lengths[number])

    def chunk(self, position: int) -> Chunk:
        return self.waves.chunk(self.number, position - position % CHUNK_ROWS)

    @staticmethod
    def chunk_starts(stop: int) -> range:
        return range(0, stop, CHUNK_ROWS)

    def row(self, position: int) -> Row:
        chunk = self.chunk(position)
        offset = position - chunk.start
        return Row(chunk.batch, offset, self.key, self.dispatch.wave_size, position, int(chunk.steps[offset]))

    def rows(self, start: int, stop: int) -> Iterator[Row]:
        return map(self.row, range(max(start, 0), min(stop, self.length)))

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (self.chunk(start).batch for start in self.chunk_starts(self.length))

    def executed(self) -> Iterator[Executed]:
        """For a trace of difftest's own."""
        for batch in self.batches():
            for offset in range(0, len(batch), _ROWS_AT_ONCE):
                yield from executed_rows(batch.slice(offset, _ROWS_AT_ONCE))

    def successor(self, row: Row) -> Row | None:
        """The next step, if it was recorded."""
        return next(
            (after for after in self.rows(row.position + 1, row.position + 2) if after.step == row.step + 1), None
        )

    def pcs(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Stretches of pcs, each with the position of its first."""
        while start < min(stop, self.length):
            chunk = self.chunk(start)
            yield start, chunk.pcs[start - chunk.start : stop - chunk.start]
            start = chunk.start + CHUNK_ROWS

    def first_visit(self, pcs: set[int], start: int, stop: int) -> Row | None:
        for first, stretch in self.pcs(start, stop if pcs else start):
            if len(hits := np.flatnonzero(np.isin(stretch, list(pcs)))):
                return self.row(first + int(hits[0]))
        return None

    def file_row(self, position: int) -> int:
        return int(self.waves.rows_and_steps(self.number, np.array([position]))[0][0])

    def recorded(self, steps: Array) -> Array:
        """Which steps are not in a gap of the recording. Those past its last row are not."""
        firsts, lengths = self.waves.step_runs(self.number)
        runs = np.searchsorted(firsts, steps, "right") - 1
        inside: Array = (runs >= 0) & ((steps < firsts[runs] + lengths[runs]) | (runs == len(firsts) - 1))
        return inside
