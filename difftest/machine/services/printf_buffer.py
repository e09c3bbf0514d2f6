"""The buffer that OpenCL's printf fills, and HIP's under -mprintf-kind=buffered. It is read once the kernel ends."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from difftest.machine.services.formatting import PackedValues, SizedValues, formatted

_HEADER = struct.Struct("<II")  # the bytes in use, and those that there are
_HIP_PREFIX, _HAS_CONSTANT_FORMAT = "0:0:", 2
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "72": ":"}


def empty_header(size: int) -> bytes:
    return _HEADER.pack(0, size - _HEADER.size)


def messages(buffer: NDArray[np.uint8], formats: Sequence[str]) -> Iterator[bytes]:
    """`formats` is the metadata's `amdhsa.printf`. A record that a fault left unfinished ends the list."""
    used, _ = _HEADER.unpack_from(buffer.data)
    records = buffer[_HEADER.size :][:used].tobytes()
    is_hip = all(each.startswith(_HIP_PREFIX) for each in formats)
    with suppress(LookupError, ValueError):
        yield from (_hip_messages if is_hip else _opencl_messages)(records, formats)


def _hip_messages(records: bytes, formats: Sequence[str]) -> Iterator[bytes]:
    """A record starts with its size and flags. The hash of a constant format stands for its text."""
    pairs = (each.removeprefix(_HIP_PREFIX).partition(",") for each in formats)
    by_hash, place = {int(key, 16): text.encode() for key, _, text in pairs if key}, 0
    while size := (control := int.from_bytes(records[place : place + 4], "little")) >> 2:
        values, place = PackedValues(records[place + 4 : place + size]), place + size
        is_constant = control & _HAS_CONSTANT_FORMAT
        yield formatted(by_hash[int.from_bytes(values.number(), "little")] if is_constant else values.string(), values)


def _opencl_messages(records: bytes, formats: Sequence[str]) -> Iterator[bytes]:
    """A record starts with the number of its format, which is `NUMBER:COUNT:SIZE:...:TEXT`."""
    layouts, place = {}, 0
    for each in formats:
        number, length, rest = each.split(":", 2)
        *sizes, text = rest.split(":", int(length))
        template = re.sub(r"\\(72|[abfnrtv])", lambda escape: _ESCAPES[escape[1]], text).encode()
        layouts[int(number)] = list(accumulate((max(int(size), 0) for size in sizes), initial=4)), template
    while place < len(records):
        bounds, template = layouts[int.from_bytes(records[place : place + 4], "little")]
        yield formatted(
            template, SizedValues([records[place + start : place + end] for start, end in pairwise(bounds)])
        )
        place += bounds[-1]
