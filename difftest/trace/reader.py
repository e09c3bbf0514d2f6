"""Opens a trace and hands out its rows, a batch at a time."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec
import pyarrow as pa

from difftest.errors import BadInputError
from difftest.trace.header import HEADER_KEY, Header, header_from
from difftest.trace.schema import SCHEMA
from difftest.trace.writer import schema_with

_ARROW_MAGIC = b"ARROW1"
_PARQUET_MAGIC = b"PAR1"


class Trace:
    """Batches are read on demand, so a trace may be larger than memory."""

    def __init__(self, name: str, header: Header, batch_count: int, read: Callable[[int], pa.RecordBatch]) -> None:
        self.name = name
        self.header = header
        self.batch_count = batch_count
        self._read = read
        self._validated: set[int] = set()
        self._is_mapped = False  # its batches are views of a file that has just the schema's columns

    @classmethod
    def open(cls, path: Path | str) -> Self:
        path = Path(path)
        with _blaming(str(path)):
            magic = _magic(path)
            if not magic.startswith((_ARROW_MAGIC, _PARQUET_MAGIC)):
                raise BadInputError(
                    f"{path} is not a trace: it is neither an Arrow IPC file (not a stream) nor Parquet"
                )
            schema, count, read = _open_arrow(path) if magic == _ARROW_MAGIC else _open_parquet(path)
            trace = cls(str(path), _read_header(path, schema), count, read)
        trace._is_mapped = magic == _ARROW_MAGIC and schema.equals(SCHEMA)
        return trace

    @classmethod
    def from_batches(cls, header: Header, batches: Iterable[pa.RecordBatch], name: str = "trace") -> Self:
        held = list(batches)
        return cls(name, header, len(held), held.__getitem__)

    def with_header(self, header: Header) -> Self:
        clone = copy.copy(self)
        clone.header = header
        return clone

    def batch(self, index: int) -> pa.RecordBatch:
        """One batch in the schema's columns and types. A column that the file lacks is null."""
        with _blaming(self.name):
            batch = self._read(index)
            if index not in self._validated:  # Arrow's kernels trust offsets, so a damaged one would crash them
                batch.validate(full=True)
                self._validated.add(index)
            if batch.schema.equals(SCHEMA):
                return batch
            if len(set(batch.schema.names)) < batch.num_columns:
                raise BadInputError(f"{self.name} has two columns of one name")
            columns = [
                batch[field.name].cast(field.type)
                if field.name in batch.schema.names
                else pa.nulls(len(batch), field.type)
                for field in SCHEMA
            ]
            return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)

    def outline(self, index: int, names: Sequence[str]) -> pa.RecordBatch:
        """A batch of which only these columns may be read. Checking the rest would take longer than the reading."""
        if not self._is_mapped:
            return self.batch(index)
        with _blaming(self.name):
            batch = self._read(index)
            batch.validate()
            batch.select(names).validate(full=True)
            return batch

    def stores_alike(self, other: "Trace", index: int) -> bool:
        """Whether both files hold this batch as the same bytes. Batches may be equal without that."""
        if not (self._is_mapped and other._is_mapped):
            return False
        ours, theirs = self.outline(index, ()), other.outline(index, ())
        with _blaming(self.name):
            pairs = zip(ours.columns, theirs.columns, strict=True)
            buffers = (pair for left, right in pairs for pair in zip(left.buffers(), right.buffers(), strict=True))
            return len(ours) == len(theirs) and all(  # a column with no nulls has None for its bitmap
                left is right if left is None or right is None else left.equals(right) for left, right in buffers
            )

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self.batch, range(self.batch_count))

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), schema_with(self.header))


def is_trace(path: Path) -> bool:
    return path.is_file() and _magic(path).startswith((_ARROW_MAGIC, _PARQUET_MAGIC))


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_ARROW_MAGIC))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        raise BadInputError(f"cannot read the trace {name}: {cause}") from error


def _open_arrow(path: Path) -> tuple[pa.Schema, int, Callable[[int], pa.RecordBatch]]:
    def mapped() -> pa.ipc.RecordBatchFileReader:
        return pa.ipc.open_file(pa.memory_map(os.fsencode(path)))

    # Each batch has a mapping of its own, so its pages leave the resident set when it is dropped.
    file = mapped()
    return file.schema, file.num_record_batches, lambda index: mapped().get_batch(index)


def _open_parquet(path: Path) -> tuple[pa.Schema, int, Callable[[int], pa.RecordBatch]]:
    from pyarrow import parquet

    file = parquet.ParquetFile(pa.memory_map(os.fsencode(path)))

    def read(index: int) -> pa.RecordBatch:
        table = file.read_row_group(index)
        return pa.RecordBatch.from_arrays([column.combine_chunks() for column in table.columns], schema=table.schema)

    return file.schema_arrow, file.num_row_groups, read


def _read_header(path: Path, schema: pa.Schema) -> Header:
    text = (schema.metadata or {}).get(HEADER_KEY)
    if text is None:
        raise BadInputError(f"{path} is not a trace: its schema's metadata has no key '{HEADER_KEY.decode()}'")
    return header_from(msgspec.json.decode(text, type=dict[str, Any]), str(path))
