"""Writes a trace batch by batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from difftest.files import replacing
from difftest.trace.header import HEADER_KEY, Header
from difftest.trace.schema import SCHEMA


def schema_with(header: Header) -> pa.Schema:
    return SCHEMA.with_metadata({HEADER_KEY: msgspec.json.encode(header)})


@contextmanager
def TraceWriter(path: Path | str, header: Header) -> Iterator[Any]:
    """Yields pyarrow's writer of an IPC file, or of Parquet if the name ends in `.parquet`. `write` adds a batch.

    The file appears only if the block succeeds.
    """
    with replacing(Path(path)) as temporary, pa.OSFile(os.fsencode(temporary), "wb") as file:
        if Path(path).suffix.lower() == ".parquet":
            from pyarrow import parquet

            with parquet.ParquetWriter(file, schema_with(header), compression="zstd") as writer:
                yield writer
        else:
            with pa.ipc.new_file(file, schema_with(header)) as writer:
                yield writer
