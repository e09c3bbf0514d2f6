"""LLVM 22's disassembler, called in process: a probe takes microseconds where a run of llvm-mc takes milliseconds."""

import ctypes
from functools import cache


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
    """LLVM 22 dies on a barrier named by a literal, and on a matrix format that is reserved or has no VGPRs."""
    word = int.from_bytes(code, "little")
    if processor.startswith("gfx12") and word & 0xFF80F8FE in (0xBE8048FE, 0xBE8050FE):
        return True
    word >>= 64 if word >> 16 & 0xFFFF in (0xCC35, 0xCC3A, 0xD3AC) else 0
    if processor == "gfx1250" and word >> 16 & 0xFFFF == 0xCC33:
        formats = (word >> 11 & 7, word >> 12 & 4 | word >> 59 & 3)
    elif processor == "gfx950" and word >> 16 & 0xFFFF in (0xD3AD, 0xD3AE):
        formats = (word >> 8 & 7, word >> 61 & 7)
    else:
        return False
    sources = (word >> 32 & 0x1FF, word >> 41 & 0x1FF)
    return max(formats) > 4 or (max(formats) > 1 and min(sources) < 0x100)


class Disassembler:
    def __init__(self, processor: str, wave_size: int, features: str = "") -> None:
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
        text = self._text.value.decode().strip()
        return (text, size) if size and "/*" not in text else None
