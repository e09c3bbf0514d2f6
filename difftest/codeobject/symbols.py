"""An ELF symbol table, read in place: hipBLASLt keeps every label, hundreds of thousands to a file."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ELF64_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_TYPE_MASK = 0xF
_OBJECT, _FUNCTION = 1, 2
_UNDEFINED, _FIRST_RESERVED_SECTION, _ABSOLUTE = 0, 0xFF00, 0xFFF1
_WEAK = 2


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    is_function: bool


class SymbolTable:
    """Lists, in address order, the symbols that lie in a section."""

    def __init__(self, elf: bytes, table: memoryview, strings: range) -> None:
        self._elf = elf
        self._strings = strings
        self._rows = np.frombuffer(table, _ELF64_SYMBOL, len(table) // _ELF64_SYMBOL.itemsize)

    def between(self, start: int, end: int) -> list[Symbol]:
        addresses = self._placed["value"]
        return self._symbols(self._placed[(addresses >= start) & (addresses < end)])

    def functions(self) -> list[Symbol]:
        return self._symbols(self._of_type(_FUNCTION))

    def objects(self) -> list[Symbol]:
        return self._symbols(self._objects)

    @property
    def object_count(self) -> int:
        return len(self._objects)

    def may_end_with(self, suffix: str) -> bool:
        """Whether any name may."""
        return self._elf.find(suffix.encode() + b"\0", self._strings.start, self._strings.stop) >= 0

    def name_of(self, index: int) -> str:
        return self._name(int(self._rows[index]["name"]))

    def resolve(self, index: int, load_address: int) -> int | None:
        """The value that a relocation takes for a symbol, or None if nothing defines it."""
        row = self._rows[index]
        if row["section"] == _UNDEFINED:
            return 0 if index == 0 or row["info"] >> 4 == _WEAK else None
        return int(row["value"]) + (0 if row["section"] == _ABSOLUTE else load_address)

    @cached_property
    def _placed(self) -> NDArray[Any]:
        return _in_sections(self._rows)

    @cached_property
    def _objects(self) -> NDArray[Any]:
        return self._of_type(_OBJECT)

    def _of_type(self, symbol_type: int) -> NDArray[Any]:
        return _in_sections(self._rows[self._rows["info"] & _TYPE_MASK == symbol_type])

    def _symbols(self, rows: NDArray[Any]) -> list[Symbol]:
        return [
            Symbol(self._name(name), address, size, info & _TYPE_MASK == _FUNCTION)
            for name, info, _, _, address, size in rows[np.argsort(rows["value"], kind="stable")].tolist()
        ]

    def _name(self, offset: int) -> str:
        start = self._strings.start + offset
        end = self._elf.find(b"\0", start, self._strings.stop)
        return self._elf[start : max(start, end)].decode(errors="replace")


def _in_sections(rows: NDArray[Any]) -> NDArray[Any]:
    placed: NDArray[Any] = rows[(rows["section"] != _UNDEFINED) & (rows["section"] < _FIRST_RESERVED_SECTION)]
    return placed
