"""LLVM 22's disassembler, called in process: a probe takes microseconds where a run of llvm-mc takes milliseconds."""

import ctypes
import re
from functools import cache

from difftest.isa.targets import Target

_LACKING = {"gfx1250-strict": r"|_32x16x128_f4\b"}  # what the relative that stands in for a target has, and it does not


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libLLVM-22.so")
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(library, f"LLVMInitializeAMDGPU{part}")()
    text, pointer, size = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
    library.LLVMCreateDisasmCPUFeatures.argtypes = [text, text, text, pointer, ctypes.c_int, pointer, pointer]
    library.LLVMCreateDisasmCPUFeatures.restype = pointer
    library.LLVMDisasmInstruction.argtypes = [pointer, text, ctypes.c_uint64, ctypes.c_uint64, text, size]
    library.LLVMDisasmInstruction.restype = size
    return library


def _crashes(processor: str, code: bytes) -> bool:
    """LLVM 22 dies on a literal where none can be, on a reserved SDWA field, and on an impossible matrix format."""
    word = int.from_bytes(code, "little")
    if word >> 16 & 0xFFFF in (0xCC35, 0xCC3A, 0xD3AC):  # a scale prefix
        if {0xFE, 0xFF} & {*_sources(word), *_sources(word >> 64)}:
            return True
        word >>= 64
    if processor.startswith("gfx9"):
        return _has_stray_gfx9_literal(word) or _has_reserved_sdwa_field(word) or _has_bad_format(processor, word)
    if processor.startswith("gfx10"):
        return _has_reserved_sdwa_field(word)
    is_literal_barrier = processor.startswith("gfx12") and word & 0xFF80F8FE in (0xBE8048FE, 0xBE8050FE)
    return is_literal_barrier or _has_bad_format(processor, word)


def _sources(word: int) -> list[int]:
    return [word >> start & 0x1FF for start in (32, 41, 50)]


def _has_stray_gfx9_literal(word: int) -> bool:
    if word >> 26 & 0x3F in (0b111000, 0b111010):
        return word >> 56 & 0xFF == 0xFF
    has_scalar_result = word >> 24 & 0xFF == 0xD0 or word >> 16 & 0xFFFF == 0xD289
    return word >> 26 & 0x3F == 0b110100 and (0xFF in _sources(word) or (has_scalar_result and word & 0xFF == 0xFF))


def _has_reserved_sdwa_field(word: int) -> bool:
    has_vector_result = word >> 25 & 0x3F != 0x3E
    is_bad_result = has_vector_result and (word >> 40 & 7 == 7 or word >> 43 & 3 == 3)
    return word & 0x800001FF == 0xF9 and (is_bad_result or 7 in (word >> 48 & 7, word >> 56 & 7))


def _has_bad_format(processor: str, word: int) -> bool:
    if processor == "gfx1250" and word >> 16 & 0xFFFF == 0xCC33:
        formats = (word >> 11 & 7, word >> 12 & 4 | word >> 59 & 3)
    elif processor == "gfx950" and word >> 16 & 0xFFFF in (0xD3AD, 0xD3AE):
        formats = (word >> 8 & 7, word >> 61 & 7)
    else:
        return False
    return max(formats) > 4 or (max(formats) > 1 and min(_sources(word)[:2]) < 0x100)


class Disassembler:
    def __init__(self, target: Target, wave_size: int, features: str = "") -> None:
        processor = target.assembled_as or target.name
        self._refused = re.compile(r"/\*" + _LACKING.get(target.name, ""))
        features = f"+wavefrontsize{wave_size},{features}"
        self._context = _library().LLVMCreateDisasmCPUFeatures(
            b"amdgcn-amd-amdhsa", processor.encode(), features.encode(), None, 0, None, None
        )
        self._processor = processor
        self._text = ctypes.create_string_buffer(1024)

    def __call__(self, code: bytes) -> tuple[str, int] | None:
        """The text and size of the first instruction, or None if LLVM refuses it or marks a part as invalid."""
        if _crashes(self._processor, code):
            return None
        size = _library().LLVMDisasmInstruction(self._context, code, len(code), 0, self._text, len(self._text))
        text = " ".join(self._text.value.decode().split())
        return (text, size) if size and not self._refused.search(text) else None
