"""Turns a format and its arguments into text, with the host's own printf."""

import ctypes
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Protocol

_CONVERSION = re.compile(
    rb"%(?:%|(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,9})(?:\.(?P<precision>\*|\d{0,9}))?"
    rb"(?:v(?P<vector>\d\d?))?(?P<length>hh|hl|ll|[hljztL]|)(?P<kind>[diouxXcfFeEgGaAspn]))"
)
_INTEGER_BITS = {b"hh": 8, b"h": 16, b"": 32, b"hl": 32}  # the rest have 64
_FLOATS = {2: "<e", 4: "<f", 8: "<d"}
_WIDEST = 4096  # of a field, and of a number's precision
_ROOM = 2 * _WIDEST


class PrintedValues(Protocol):
    """Both raise IndexError when there are no more."""

    def number(self) -> bytes: ...

    def string(self) -> bytes: ...


class PackedValues:
    """As HIP lays them out: each takes a multiple of 8 bytes."""

    def __init__(self, data: bytes) -> None:
        self._data, self._place = data, 0

    def number(self) -> bytes:
        if self._place + 8 > len(self._data):
            raise IndexError
        self._place += 8
        return self._data[self._place - 8 : self._place]

    def string(self) -> bytes:
        if (end := self._data.find(0, start := self._place)) < 0:
            raise IndexError
        self._place = end + 8 - end % 8
        return self._data[start:end]


class SizedValues:
    """As OpenCL lays them out: each has a size of its own."""

    def __init__(self, values: Sequence[bytes]) -> None:
        self._values = list(reversed(values))

    def number(self) -> bytes:
        return self._values.pop()

    def string(self) -> bytes:
        return self._values.pop().partition(b"\0")[0]


def formatted(template: bytes, values: PrintedValues) -> bytes:
    """It ends where the arguments run out, as in HIP."""
    pieces, (conversions, tail) = [], _parsed(template)
    with suppress(IndexError):
        for before, conversion in conversions:
            pieces.append(before)
            pieces.append(_converted(conversion, values) if conversion["kind"] else b"%")
        pieces.append(tail)
    return b"".join(pieces)


@lru_cache(maxsize=256)
def _parsed(template: bytes) -> tuple[list[tuple[bytes, re.Match[bytes]]], bytes]:
    conversions, done = [], 0
    for conversion in _CONVERSION.finditer(template):
        conversions.append((template[done : conversion.start()], conversion))
        done = conversion.end()
    return conversions, template[done:]


def _converted(conversion: re.Match[bytes], values: PrintedValues) -> bytes:
    """The kernel's own format never reaches the C library, where `%n` or a missing argument would do harm."""
    width, precision = (
        -1 if given is None else _integer(values.number(), 32, True) if given == b"*" else int(given or 0)
        for given in conversion.group("width", "precision")
    )
    width, kind = max(-_WIDEST, min(width, _WIDEST)), conversion["kind"]
    if kind == b"s":
        text = values.string()[: None if precision < 0 else precision]
        return text.ljust(abs(width)) if width < 0 or b"-" in conversion["flags"] else text.rjust(width)
    data, length = values.number(), max(int(conversion["vector"] or 1), 1)
    size = len(data) // (4 if length == 3 else length)
    elements = [data[size * index :][:size] for index in range(length * (kind != b"n"))]
    return b",".join(_number(conversion, width, min(precision, _WIDEST), each) for each in elements)


def _number(conversion: re.Match[bytes], width: int, precision: int, data: bytes) -> bytes:
    kind, value = conversion["kind"], None
    if kind in b"diouxX":
        bits = min(_INTEGER_BITS.get(conversion["length"], 64), 8 * len(data) or 8)
        kind, value = b"ll" + kind, ctypes.c_int64(_integer(data, bits, kind in b"di"))
    elif kind in b"cp":
        value = ctypes.c_int64(_integer(data, 64, False))
    number = value if value is not None else ctypes.c_double(_float(data))
    text = ctypes.create_string_buffer(_ROOM)
    size = _libc().snprintf(
        text, ctypes.c_size_t(_ROOM), b"%" + conversion["flags"] + b"*.*" + kind, width, precision, number
    )
    return ctypes.string_at(text, max(0, min(size, _ROOM - 1)))


def _integer(data: bytes, bits: int, is_signed: bool) -> int:
    return int.from_bytes(data[: bits // 8], "little", signed=is_signed)


def _float(data: bytes) -> float:
    return float(struct.unpack(_FLOATS[len(data)], data)[0] if len(data) in _FLOATS else "nan")


@lru_cache(maxsize=1)
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
