"""Where the instructions of a stretch of code start, found without decoding each."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.encodings.layout import LITERAL64_CODE, LITERAL_CODE, VGPR_CODE
from difftest.isa.targets import Target

# An instruction's size follows from its upper 16 bits, and from which of its sources announce a further dword.
_EXTENDING_CODES = (0xE9, 0xEA, 0xF9, 0xFA, LITERAL64_CODE, LITERAL_CODE)  # DPP8, twice; SDWA; DPP16
_SOURCE_CLASS = np.zeros(2 * VGPR_CODE, np.int64)
_SOURCE_CLASS[[*_EXTENDING_CODES, VGPR_CODE + LITERAL64_CODE, VGPR_CODE + LITERAL_CODE]] = range(1, 9)
_SOURCE_FIELDS = ((0, 0, 0x1FF), (0, 8, 0xFF), (1, 0, 0x1FF), (1, 9, 0x1FF), (1, 18, 0x1FF))  # dword, shift and mask

_DWORDS: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)  # by target and wave size, and then by outline


def instruction_starts(code: bytes | memoryview, target: Target, wave_size: int) -> NDArray[np.int64]:
    """Offsets in bytes. A dword that is no instruction counts as one."""
    outlines, known = _outlines(code).data, _DWORDS[target.name, wave_size]
    starts, at, end = [], 0, len(outlines)
    while at < end:
        starts.append(at)
        try:
            at += known[outlines[at]]
        except KeyError:
            try:
                known[outlines[at]] = dwords = decode(code, 4 * at, target, wave_size).size // 4
            except UndecodableError:
                dwords = 1
            at += dwords
    return 4 * np.array(starts, np.int64)


def _outlines(code: bytes | memoryview) -> NDArray[np.int64]:
    """For each dword, all that would decide the size of an instruction that started there."""
    words = np.append(np.frombuffer(code, "<u4", len(code) // 4).astype(np.int64), 0)
    outlines: NDArray[np.int64] = words[:-1] >> 16
    for dword, shift, mask in _SOURCE_FIELDS:
        outlines <<= 4
        outlines |= _SOURCE_CLASS[words[dword:][: len(outlines)] >> shift & mask]
    return outlines
