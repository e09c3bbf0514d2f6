"""Turns a dispatch on a device into a workload, with a copy of the memory that it can reach."""

import struct
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject
from difftest.errors import UnsupportedError
from difftest.machine.address_space import LEAST_SPACING, AddressSpace
from difftest.machine.mappings import Mapping
from difftest.state.apertures import SCRATCH_WINDOW
from difftest.workload.arguments import POINTER_BYTES, encode_argument
from difftest.workload.fill import poisoned
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dispatch, Structure, Workload

_MARGIN = LEAST_SPACING // 4  # a pointer may lie so far outside its buffer
_ALIGNMENT = 4  # of pointers in packed structures, such as hipBLASLt's
_PAGE = 4096


def snapshot(space: AddressSpace, dispatch: Dispatch) -> Workload:
    """Buffers keep their addresses, so a word that only looks like a pointer keeps its value."""
    reach = _Reachable(space)
    args = [reach.argument(value) for value in dispatch.args]
    kernel = reach.code(dispatch.kernel.code_object).kernels[dispatch.kernel.name]
    buffers = {}
    for mapping in reach.mappings:  # the list grows meanwhile
        data = mapping.array.copy()
        is_poison = bool(mapping.record.unwritten) and data.tobytes() == poisoned(data.dtype, data.shape).tobytes()
        buffers[_name(mapping)] = Buffer(data, mapping.address, reach.pointers(mapping.data), unwritten=is_poison)
    return Workload(kernel.name, buffers, [replace(dispatch, kernel=kernel, args=args)])


def _words(data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """They overlap, as there is one at each dword."""
    return np.ndarray(max(len(data) // _ALIGNMENT - 1, 0), np.uint64, data, strides=(_ALIGNMENT,))


def _name(mapping: Mapping) -> str:
    return mapping.region.name if mapping.region.dtype else f"freed_{mapping.address:x}"


class _Reachable:
    def __init__(self, space: AddressSpace) -> None:
        self._space, self._seen, self._lowest = space, set[Mapping](), space.lowest - _MARGIN
        self.mappings: list[Mapping] = []

    def _pointer(self, address: int) -> BufferPointer | None:
        near = (self._space.tree.below(address + margin) for margin in (0, _MARGIN))
        for mapping in near:
            region = mapping.region
            if region.address and address <= region.address + region.size + _MARGIN:
                if region.name.startswith("code "):
                    raise UnsupportedError(f"a workload cannot hold {address:#x}, which points into a code object")
                if mapping not in self._seen:
                    self._seen.add(mapping)
                    self.mappings.append(mapping)
                return BufferPointer(_name(mapping), address - region.address)
        return None

    def pointers(self, data: NDArray[np.uint8], among: NDArray[np.bool_] | bool = True) -> dict[int, BufferPointer]:
        """By their offsets."""
        words, found = _words(data), dict[int, BufferPointer]()
        for place in np.flatnonzero(among & (words >= self._lowest) & (words < SCRATCH_WINDOW)).tolist():
            if (place - 1) * _ALIGNMENT not in found and (pointer := self._pointer(int(words[place]))):
                found[place * _ALIGNMENT] = pointer
        return found

    def argument(self, value: ArgumentValue) -> ArgumentValue:
        data = encode_argument(value, self._space.buffer_addresses)
        fields, done = list[BufferPointer | bytes](), 0
        for offset, pointer in self.pointers(np.frombuffer(data, np.uint8)).items():
            fields += data[done:offset], pointer
            done = offset + POINTER_BYTES
        fields = [field for field in (*fields, data[done:]) if field]
        is_whole = isinstance(value, Structure) and value.whole_segment
        return fields[0] if len(fields) == 1 and not is_whole else Structure(fields, is_whole)

    def code(self, code: CodeObject) -> CodeObject:
        """With its variables as they are now."""
        base, elf = self._space.load(code), bytearray(code.elf)
        for mapping, segment in zip(self._space.code[code], code.segments(base), strict=True):
            if mapping.data.flags.writeable and not np.array_equal(mapping.data, segment.data):
                now, before = (each.data[-segment.address % _ALIGNMENT :] for each in (mapping, segment))
                self.pointers(now, _words(now) != _words(before))
                _replace_segment(elf, segment.address, mapping.data.tobytes())
        if len(elf) == len(code.elf):
            return code
        changed = CodeObject(bytes(elf), code.name)
        for mapping, segment in zip(self._space.code[code], changed.segments(base), strict=True):
            if mapping.data.flags.writeable and not np.array_equal(mapping.data, segment.data):
                raise UnsupportedError(f"a workload cannot change a pointer that the loader sets in {code.name}")
        return changed


def _replace_segment(elf: bytearray, address: int, data: bytes) -> None:
    """The contents go at the end, as the file has no room for variables that start as zeros."""
    table, size, count = struct.unpack_from("<32xQ14xHH", elf)
    elf += bytes((address - len(elf)) % _PAGE)
    for header in range(table, table + size * count, size):
        if struct.unpack_from("<I12xQ", elf, header) == (1, address):  # PT_LOAD
            struct.pack_into("<4Q", elf, header + 8, len(elf), address, address, len(data))
    elf += data
