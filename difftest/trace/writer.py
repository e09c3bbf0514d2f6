"""Writes a trace batch by batch."""

from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec
import pyarrow as pa

from difftest.files import replacing
from difftest.trace.header import HEADER_KEY, Header
from difftest.trace.schema import SCHEMA


def schema_with(header: Header) -> pa.Schema:
    return SCHEMA.with_metadata({HEADER_KEY: msgspec.json.encode(header)})


class TraceWriter:
    """An Arrow IPC file, or Parquet if the name ends in `.parquet`. It appears only if the block succeeds."""

    def __init__(self, path: Path | str, header: Header) -> None:
        self._path = Path(path)
        self._schema = schema_with(header)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            temporary = str(stack.enter_context(replacing(self._path)))
            if self._path.suffix.lower() == ".parquet":
                from pyarrow import parquet

                writer = parquet.ParquetWriter(temporary, self._schema, compression="zstd")
            else:
                writer = pa.ipc.new_file(stack.enter_context(pa.OSFile(temporary, "wb")), self._schema)
            self._writer = stack.enter_context(writer)
            self._open_files = stack.pop_all()
        return self

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open_files.__exit__(kind, error, traceback)
