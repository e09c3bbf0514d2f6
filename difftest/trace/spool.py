"""Temporary traces of a bounded size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import pyarrow as pa

from difftest.trace.header import Header
from difftest.trace.reader import Trace
from difftest.trace.writer import TraceWriter

MOST_BYTES = 1 << 30  # of the temporary traces that exist at one time


class Spool:
    """A sink that writes the batches from number `first` on, for as long as they fit in its share of the bound."""

    def __init__(self, path: Path, sharers: int = 1, first: int = 0) -> None:
        self._path, self._first = path, first
        self._room = self._share = MOST_BYTES // sharers * 63 // 64  # the rest is for the header and the index
        self._sizes: list[int] = []  # of every batch, kept or not

    @contextmanager
    def open(self, header: Header) -> Iterator[Self]:
        with TraceWriter(self._path, header) as self._writer:
            yield self

    def write(self, batch: pa.RecordBatch) -> None:
        self._sizes.append(size := pa.ipc.get_record_batch_size(batch))
        if (place := len(self._sizes) - 1) >= self._first:
            self._room -= size
            if self._room >= 0 or place == self._first:
                self._writer.write(batch)

    @property
    def is_cut_short(self) -> bool:
        return self._room < 0

    def pieces(self) -> list[int]:
        """The first batch of each of the spools that would hold all of the rows between them."""
        firsts, room = [], 0
        for place, size in enumerate(self._sizes):
            if size > room:
                firsts.append(place)
                room = self._share
            room -= size
        return firsts


def batches_backwards(record: Callable[[Spool], object]) -> Iterator[pa.RecordBatch]:
    """`record` must give the same rows every time. It is called again for each piece, if they do not fit at once."""
    with TemporaryDirectory(prefix="difftest-") as folder:
        path = Path(folder, "piece.arrow")
        record(whole := Spool(path))
        for first in reversed(whole.pieces()):
            if whole.is_cut_short:
                path.unlink()
                record(Spool(path, first=first))
            trace = Trace.open(path)
            yield from map(trace.batch, reversed(range(trace.batch_count)))
