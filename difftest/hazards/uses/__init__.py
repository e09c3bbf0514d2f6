"""What becomes of a loaded value, which is all that tells many an atomic load from a plain one in machine code."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from msgspec.structs import replace

from difftest.codeobject.kernel import CodeObject
from difftest.hazards.uses import walks
from difftest.hazards.uses.nodes import LONGEST, NodeTable
from difftest.hazards.uses.walks import UNKNOWN, Reader
from difftest.jit.control import finish
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64
from difftest.machine.host_memory import address_of
from difftest.machine.lowering import Context
from difftest.state import mode

Walk = Callable[[Reader, U64], None]

_MOST_REMEMBERED = 1 << 15
_TABLES: dict[Context, NodeTable] = {}


@cache
def _compiled(walk: Walk) -> Callable[[int, int], int]:
    """It keeps the GIL, as threads share a table."""

    def body(reader: Pointer, place: Pointer) -> None:
        Reader(reader).begin()
        walk(Reader(reader), place.cast("ptrtoint", U64))
        finish(0)

    signature = ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)
    return signature(native_function(f"{walk.__module__} {walk.__name__}", body))


class Uses:
    """Of the accesses that a kernel reaches. The answers are sets of `Trait`."""

    def __init__(self, code: CodeObject, context: Context) -> None:
        """It does not tell banks of registers apart."""
        context = replace(context, mode=context.mode & ~(mode.VGPR_MSB | mode.GPR_INDEXING))
        if context not in _TABLES or len(_TABLES[context].nodes) > _MOST_REMEMBERED:
            _TABLES[context] = NodeTable(context)
        self._table, self._text, self._start = _TABLES[context], code.text, code.text_address
        text, buckets = address_of(np.frombuffer(code.text, np.uint8)), ctypes.addressof(self._table.buckets)
        self._reader = Reader.new(text=text, size=len(code.text), buckets=buckets, least=len(code.text))
        self._address = ctypes.addressof(self._reader)

    def extent(self) -> list[int]:
        """The first and last pcs of what it has read."""
        least, greatest = self._reader.least, self._reader.greatest
        return [self._start + least, self._start + greatest + LONGEST] if least <= greatest else []

    def of_load(self, pc: int) -> int:
        return self._answer(walks.of_load, pc)

    def of_store(self, next_pc: int) -> int:
        return self._answer(walks.of_store, next_pc)

    def is_wait(self, pc: int) -> bool:
        return bool(self._answer(walks.is_wait, pc))

    def _answer(self, walk: Walk, pc: int) -> int:
        while (answer := _compiled(walk)(self._address, pc - self._start)) == UNKNOWN:
            code = self._text[self._reader.missing :][:LONGEST].tobytes()
            self._reader.added = self._table.add(code.ljust(LONGEST, b"\0"))
        return answer
