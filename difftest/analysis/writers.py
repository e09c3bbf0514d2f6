"""Follows loaded bytes back to the rows that last stored them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from difftest.analysis.effects import Bytes, bytes_of
from difftest.trace.arrays import ALL_LANES, Array, flags, flattened, lengths, numbers
from difftest.trace.row import Row
from difftest.trace.wave import Wave, Waves


class Writer(NamedTuple):
    wave: Wave
    row: Row
    covered: Array  # flags the bytes that it was the last to store
    racing: bool  # the trace does not show whether it came before the load


class Provenance(NamedTuple):
    writers: list[Writer]
    values: Array  # what memory held, by the recorded stores; -1 where they do not tell
    unwritten: Array  # flags the bytes that no recorded row stored


class StoreHistory:
    def __init__(self, waves: Waves) -> None:
        self._waves = waves
        self._stores = lru_cache(maxsize=4)(self._tabulate)

    def before(self, wave: Wave, load: Row, space: str, wanted: Bytes) -> Provenance:
        found = Provenance([], np.full(len(wanted.lanes), -1), np.ones(len(wanted.lanes), bool))
        places = _places(space, wanted)
        for file_row in self._latest_first(wave, load, space, np.unique(wanted.addresses)):
            writer, position = self._waves.locate(file_row)
            row = writer.row(position)
            stored = bytes_of(row.memory or [], space, store=True)
            order = np.argsort(_places(space, stored), kind="stable")
            ascending = _places(space, stored)[order]
            if not len(ascending):
                continue
            slots = np.searchsorted(ascending, places, "right") - 1
            covered = found.unwritten & (ascending[slots] == places)
            if covered.any():
                found.writers.append(Writer(writer, row, covered, not self._ordered(row, load)))
                found.unwritten[covered] = False
                if stored.values is not None:
                    found.values[covered] = stored.values[order[slots[covered]]]
            if not found.unwritten.any():
                break
        return found

    def _ordered(self, store: Row, load: Row) -> bool:
        if self._waves.header.sequential or store.key == load.key or store.key.dispatch < load.key.dispatch:
            return True
        return store.key.workgroup == load.key.workgroup and store.epoch < load.epoch

    def _latest_first(self, wave: Wave, load: Row, space: str, addresses: Array) -> Iterator[int]:
        """The rows of the file that store near these addresses and are not known to follow the load."""
        waves = self._waves
        scope = scope_of(wave, space)
        start, stop = waves.extent(scope)
        if waves.header.sequential:
            for span in reversed(waves.spans(start, wave.file_row(load.position))):
                yield from self._hits(span, scope, space, addresses)[::-1].tolist()
            return
        ranked = []
        for span in waves.spans(start, stop):
            rows = self._hits(span, scope, space, addresses)
            batch = waves.slice(*span).select(["epoch", "order"]).take(rows - span[0])
            epochs, orders = (numbers(column).tolist() for column in batch.columns)
            for row, epoch, order, number, position in zip(
                rows.tolist(), epochs, orders, *waves.waves_and_positions(rows), strict=True
            ):
                key = waves.key(number)
                neighbour = key[:2] == load.key[:2]
                if not (position >= load.position if key == load.key else neighbour and epoch > load.epoch):
                    ranked.append((key.dispatch, not neighbour, epoch, key != load.key, order, position, row))
        yield from (rank[-1] for rank in sorted(ranked, reverse=True))

    def _hits(self, span: tuple[int, int], scope: range, space: str, addresses: Array) -> Array:
        rows, starts, ends = self._stores(int(np.searchsorted(self._waves.offsets, span[0], "right")) - 1, space)
        within = slice(*np.searchsorted(rows, span))
        touching = np.searchsorted(addresses, starts[within]) < np.searchsorted(addresses, ends[within])
        hits = np.unique(rows[within][touching])
        waves = self._waves.waves_and_positions(hits)[0]
        scoped: Array = hits[(waves >= scope.start) & (waves < scope.stop)]
        return scoped

    def _tabulate(self, batch: int, space: str) -> tuple[Array, Array, Array]:
        rows, starts, ends, _ = accesses_in(self._waves.batch(batch), space, store=True)
        return rows + self._waves.offsets[batch], starts, ends


def accesses_in(batch: pa.RecordBatch, space: str, store: bool) -> tuple[Array, Array, Array, Array]:
    """The row, first address, end and lane of each store, or load. The lane is -1 for one by the wave as a whole."""
    accesses, rows = flattened(batch["memory"])
    spaces, stores, sizes, masks, address_lists, _ = accesses.flatten()
    chosen = np.flatnonzero((flags(stores) == store) & flags(pc.equal(spaces, space)))
    address_lists = address_lists.take(chosen)
    addresses, owners = flattened(address_lists)
    counts = lengths(address_lists)
    lanes = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]).astype(np.uint64)
    active = (counts[owners] == 1) | (numbers(masks, ALL_LANES)[chosen][owners] >> lanes & np.uint64(1)).astype(bool)
    starts, entries = numbers(addresses)[active], chosen[owners[active]]
    storing = np.where(counts[owners] == 1, -1, lanes.astype(np.int8))[active]
    return rows[entries], starts, starts + numbers(sizes)[entries], storing


def scope_of(wave: Wave, space: str) -> range:
    """The waves whose stores to a space this wave can see."""
    if space == "scratch":
        return range(wave.number, wave.number + 1)
    return (
        wave.waves.workgroup_of(wave.number) if space == "lds" else range(wave.waves.waves_of(wave.key.dispatch).stop)
    )


def _places(space: str, accessed: Bytes) -> Array:
    """Each lane has scratch addresses of its own."""
    if space != "scratch":
        return accessed.addresses
    places: Array = accessed.addresses + (accessed.lanes.astype(np.uint64) << np.uint64(48))
    return places
