"""The vectorised pass. It may flag a row that turns out to agree, but never clears one that differs."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from difftest.trace.arrays import ALL_LANES, Array, flags, lengths, numbers
from difftest.trace.index import KEY_COLUMNS, TraceIndex
from difftest.trace.schema import REGISTER_VALUE

EFFECT_COLUMNS = ("exec", "state", "writes", "memory")
_PLACE_COLUMNS = (*KEY_COLUMNS, "step", "pc")


def differing_rows(left: pa.RecordBatch, right: pa.RecordBatch, rows: tuple[Array, Array] | None = None) -> Array:
    """Flags the pairs whose effects may differ. `rows` picks the pairs, in ascending order, from each batch."""
    if rows:
        left, right = _pick(left, rows[0]), _pick(right, rows[1])
    differing = np.zeros(len(left), bool)
    for name in EFFECT_COLUMNS:
        if not left[name].equals(right[name]):
            differing |= (
                _unequal(left[name], right[name]) & flags(left[name].is_valid()) & flags(right[name].is_valid())
            )
    if not left["end"].equals(right["end"]):
        differing |= flags(pc.equal(left["end"], "faulted")) != flags(pc.equal(right["end"], "faulted"))
    return differing


def suspect_waves(left: TraceIndex, right: TraceIndex, matches: Array) -> Iterator[int]:
    """Yields, in order, the first trace's waves that are not row for row the same in the second.

    It reads no further than it must to vouch for the waves that it has passed over.
    """
    common = np.flatnonzero(matches >= 0)
    pending = common[left.lengths[common] != right.lengths[matches[common]]].tolist()
    seen = set(pending)
    spans = sorted((int(left.waves_between(*span)[0]), span) for span in left.spans(0, left.rows))
    for lowest_wave, span in spans:
        while pending and pending[0] < lowest_wave:
            yield heapq.heappop(pending)
        for wave in () if left.stores_alike(right, span[0]) else _differing_waves(left, right, *span):
            if wave not in seen and matches[wave] >= 0:
                seen.add(wave)
                heapq.heappush(pending, wave)
    yield from sorted(pending)


def _differing_waves(left: TraceIndex, right: TraceIndex, start: int, stop: int) -> Iterable[int]:
    if stop > right.rows:
        yield from left.waves_between(max(start, right.rows), stop).tolist()
    for first, last in right.spans(start, min(stop, right.rows)):
        ours, theirs = left.slice(first, last), right.slice(first, last)
        moved = np.zeros(last - first, bool)
        for name in _PLACE_COLUMNS:
            moved |= _unequal(ours[name], theirs[name])
        if not moved.all():
            moved |= differing_rows(ours, theirs)
        yield from np.unique(left.waves_and_positions(first + np.flatnonzero(moved))[0]).tolist()


def _pick(batch: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    batch = batch.select([*EFFECT_COLUMNS, "end"])
    return batch.slice(rows[0], len(rows)) if rows[-1] - rows[0] + 1 == len(rows) else batch.take(rows)


def _unequal(left: pa.Array, right: pa.Array) -> Array:
    if left.equals(right):
        return np.zeros(len(left), bool)
    unequal: Array = flags(left.is_null()) != flags(right.is_null())
    if left.type == REGISTER_VALUE:
        unequal |= _unequal_registers(left, right)
    elif pa.types.is_struct(left.type):
        for ours, theirs in zip(left.flatten(), right.flatten(), strict=True):
            unequal |= _unequal(ours, theirs)
    elif pa.types.is_list(left.type):
        unequal |= lengths(left) != lengths(right)
        alike = np.flatnonzero(~unequal)
        if len(alike) < len(left):
            left, right = left.take(alike), right.take(alike)
        members = np.flatnonzero(_unequal(left.flatten(), right.flatten()))
        unequal[alike[np.searchsorted(np.cumsum(lengths(left)), members, "right")]] = True
    else:
        unequal |= flags(pc.not_equal(left, right))
    return unequal


def _unequal_registers(left: pa.StructArray, right: pa.StructArray) -> Array:
    """Lanes that were not written may hold anything."""
    (names, masks, ours), (other_names, other_masks, theirs) = left.flatten(), right.flatten()
    counts = lengths(ours)
    unequal: Array = _unequal(names, other_names) | _unequal(masks, other_masks) | (counts != lengths(theirs))
    alike = np.flatnonzero(~unequal & (counts <= 64))
    if len(alike) < len(left):
        unequal |= counts > 64
        ours, theirs = ours.take(alike), theirs.take(alike)
    members, ends = np.flatnonzero(_unequal(ours.flatten(), theirs.flatten())), np.cumsum(counts[alike])
    owners = np.searchsorted(ends, members, "right")
    lanes, entries = (members - ends[owners] + counts[alike][owners]).astype(np.uint64), alike[owners]
    written = (counts[entries] == 1) | (numbers(masks, ALL_LANES)[entries] >> lanes & np.uint64(1)).astype(bool)
    unequal[entries[written]] = True
    return unequal
