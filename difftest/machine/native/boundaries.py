"""Where the instructions of a stretch of code start, found without decoding each."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.encodings.layout import LITERAL64_CODE, LITERAL_CODE, VGPR_CODE
from difftest.isa.targets import Target
from difftest.jit.control import Variable, finish, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer, table
from difftest.jit.values import U8, U32, U64, select
from difftest.machine.host_memory import address_of

# An instruction's size follows from its upper 16 bits, and from which of its sources announce a further dword.
_EXTENDING_CODES = [0xE9, 0xEA, 0xF9, 0xFA, LITERAL64_CODE, LITERAL_CODE]  # DPP8, twice; SDWA; DPP16
_EXTENDING_CODES += [VGPR_CODE + LITERAL64_CODE, VGPR_CODE + LITERAL_CODE]
_SOURCE_FIELDS = ((0, 0, 0x1FF), (0, 8, 0xFF), (1, 0, 0x1FF), (1, 9, 0x1FF), (1, 18, 0x1FF))  # dword, shift and mask
_SIZE_BITS = 3
_PLACE_BITS = 16
_MIXER = 0x9E37_79B9_7F4A_7C15


class _Pacing(Layout):
    code = Field(Pointer)
    dwords = Field(U64)
    dword = Field(U64)
    starts = Field(Pointer)
    found = Field(U64)
    recent = Field(Pointer)  # outlines, each above its size, by their hash
    outline = Field(U64)  # of the instruction that it stopped at
    place = Field(U64)  # where that belongs among the recent


def _outline(code: Pointer, at: U64, dwords: U64) -> U64:
    """All that would decide the size of an instruction that started there."""
    classes = table(U8, [_EXTENDING_CODES.index(each) + 1 if each in _EXTENDING_CODES else 0 for each in range(512)])
    words = code.item(U32, at), select(at + 1 < dwords, code.item(U32, (at + 1).min(dwords - 1)), 0)
    outline = (words[0] >> 16 | 1 << 16).to(U64)  # and so never 0
    for dword, shift, mask in _SOURCE_FIELDS:
        outline = outline << 4 | classes.item(U8, words[dword] >> shift & mask).to(U64)
    return outline


def _pace(first: Pointer, _: Pointer) -> None:
    """Returns 1 after noting the start of an instruction whose size it does not know, and 0 at the end."""
    pacing = _Pacing(first)
    code, dwords, starts, recent = pacing.code, pacing.dwords, pacing.starts, pacing.recent
    at, found = Variable(pacing.dword), Variable(pacing.found)
    with loop() as scope:
        scope.leave_if(at.value >= dwords)
        starts.set_item(found.value, 4 * at.value)
        found.value += 1
        outline = _outline(code, at.value, dwords)
        place = outline * _MIXER >> 64 - _PLACE_BITS
        entry = (recent + place * 8).acquire()
        with when(entry >> _SIZE_BITS != outline, likely=False):
            pacing.dword, pacing.found, pacing.outline, pacing.place = at.value, found.value, outline, place
            finish(1)
        at.value += entry.field(0, _SIZE_BITS)
    pacing.found = found.value
    finish(0)


@cache
def _pacer() -> Callable[[int, None], int]:
    return ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(native_function("pace code", _pace))


@cache
def _sizes(target: Target, wave_size: int) -> tuple[dict[int, int], NDArray[np.uint64]]:
    """In dwords, by outline; and the recent ones, for native code."""
    return {}, np.zeros(1 << _PLACE_BITS, np.uint64)


def instruction_starts(code: bytes | memoryview, target: Target, wave_size: int) -> NDArray[np.int64]:
    """Offsets in bytes. A dword that is no instruction counts as one."""
    (known, recent), starts = _sizes(target, wave_size), np.empty(len(code) // 4, np.int64)
    pacing = _Pacing.new(code=address_of(np.frombuffer(code, np.uint8)), dwords=len(starts))
    pacing.starts, pacing.recent = address_of(starts), address_of(recent)
    pace, address = _pacer(), ctypes.addressof(pacing)
    while pace(address, None):
        if not (dwords := known.get(outline := pacing.outline)):
            try:
                known[outline] = dwords = decode(code, 4 * pacing.dword, target, wave_size).size // 4
            except UndecodableError:
                pacing.dword += 1
                continue
        recent[pacing.place] = outline << _SIZE_BITS | dwords
        pacing.dword += dwords
    return starts[: pacing.found]
