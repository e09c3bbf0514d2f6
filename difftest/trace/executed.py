"""Whole batches of difftest's own rows as Python values. It trusts them to be complete, and so is faster than `Row`."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from difftest.trace.arrays import ALL_LANES, Array, lengths, numbers
from difftest.trace.index import WaveKey
from difftest.trace.row import Access, Write


class Executed(NamedTuple):
    key: WaveKey
    step: int
    pc: int
    instruction: str
    exec: int
    epoch: int
    reads: list[str]
    writes: dict[str, Write]
    memory: list[Access]


def executed_rows(batch: pa.RecordBatch) -> list[Executed]:
    places = (batch[name].to_pylist() for name in ("dispatch", "workgroup_x", "workgroup_y", "workgroup_z", "wave"))
    keys = (WaveKey(dispatch, (x, y, z), wave) for dispatch, x, y, z, wave in zip(*places, strict=True))
    plain = (batch[name].to_pylist() for name in ("step", "pc", "instruction", "exec", "epoch", "reads"))
    writes, accesses = list(_writes(batch["writes"].flatten())), list(_accesses(batch["memory"].flatten()))
    row_writes = (dict(writes[start:stop]) for start, stop in _bounds(batch["writes"]))
    row_accesses = (accesses[start:stop] for start, stop in _bounds(batch["memory"]))
    return list(map(Executed, keys, *plain, row_writes, row_accesses))


def executed_in(batches: Iterable[pa.RecordBatch]) -> Iterator[Executed]:
    return chain.from_iterable(map(executed_rows, batches))


def _bounds(lists: pa.ListArray) -> Iterator[tuple[int, int]]:
    return pairwise([0, *np.cumsum(lengths(lists)).tolist()])


def _members(lists: pa.ListArray) -> Iterator[Array]:
    flat = numbers(lists.flatten())
    return (flat[start:stop] for start, stop in _bounds(lists))


def _writes(entries: pa.StructArray) -> Iterator[tuple[str, Write]]:
    names, masks, values = entries.flatten()
    for name, mask, own in zip(names.to_pylist(), masks.to_pylist(), _members(values), strict=True):
        yield name, Write(ALL_LANES if len(own) == 1 else mask, own)


def _accesses(entries: pa.StructArray) -> Iterator[Access]:
    *plain, addresses, data = entries.flatten()
    columns = (column.to_pylist() for column in (*plain, data))
    for space, store, size, mask, raw, own in zip(*columns, _members(addresses), strict=True):
        yield Access.of(space, store, size, mask, own, np.frombuffer(raw, np.uint8).reshape(len(own), size))
