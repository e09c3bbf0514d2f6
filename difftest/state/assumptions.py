"""Behaviours that our sources leave open. A run notes those that it relied on, and its verdict repeats them."""

from enum import Enum
from functools import cached_property


class Assumption(Enum):
    ITERATE_BOUNDS = (
        "An iterating tensor transfer masked elements by their place in the whole tensor. Sources conflict: "
        "hardware may test only their place in the tile, and would then have moved them."
    )
    EMPTY_TILE_ARRIVES = "A tensor transfer with tile_dim0 = 0 arrived on its LDS barrier; only one source says so."
    UNTYPED_TENSOR = "A tensor descriptor of type 0 ran as usual. The ISA asks for 2, but AMD's own kernels use 0 too."
    REPEATED_SCATTER_ROW = "A tensor scatter named a row twice, and the later one won; no source gives the order."
    STRADDLING_LOAD = (
        "A buffer load straddled the end of its descriptor and lost the last dword that fits, as gfx1250 hardware "
        "is reported to. The ISA says that it survives."
    )
    MISALIGNED_TRANSPOSE = "A transposing load from a misaligned address transposed; hardware may not."
    MASKED_ASYNC_STORE = "An async store dropped the lanes whose LDS address was out of range, as a load does."
    BF16_CONSTANT = (
        "A bf16 source took the low half of an inline float, which on gfx1250 is that of the f32. LLVM 22 emits such "
        "code, and expects the bf16 there."
    )
    STOCHASTIC_BITS = "Stochastic rounding to 16 bits used the top bits of its seed; only one source says which."
    INACTIVE_SWAP = "A swap of rows took values from inactive lanes; the ISA's pseudocode does not mention EXEC."
    PARTIAL_TRANSPOSE = "A transposing load ran without all of EXEC and wrote every lane; the ISA leaves that open."
    UNSORTED_GATHER = (
        "A tensor gather or scatter had an out-of-bounds row before a valid one, and masked only the former. "
        "Masking is promised only for indices that never decrease."
    )
    UNALIGNED_PADDED_ROW = "A padded tensor load had rows that are no multiple of 4 bytes, which one source forbids."
    ATOMIC_SPECIAL_VALUE = (
        "A floating-point atomic met a NaN, or a denormal that it may flush. GPUs differ in which NaN survives and in "
        "what they flush, and not all have been measured."
    )
    FORMAT_ROUNDING = (
        "A formatted buffer access rounded a value: toward zero to f16, or to the nearest even step of a normalized "
        "channel. Not every GPU has been measured."
    )
    PACKED_CONSTANT = "A packed f32 source took an inline constant for its high half too; only one source says so."
    STATUS = "The kernel read bits of STATUS that the driver or the hardware's scheduler sets, and got zeros."
    SPARSE_LAYOUT = "An 8-bit gfx1250 SWMMAC took its operands as working kernels lay them out. The ISA differs."
    SATURATED_ONCE = "An integer matrix product saturated only its final sum; hardware may saturate partial sums too."
    STOCHASTIC_ROUNDING = "A stochastic conversion used its seed as was measured for other conversions or targets."
    NEGATIVE_TO_UNSIGNED = "A negative number converted to E5M3 as its magnitude does; only one source says so."
    INLINE_DOT_FACTOR = "An inline float filled both halves of a dot product's source on RDNA, and the low one on CDNA."
    CLAMPED_DOT = "A float dot product with `clamp` was clamped to [0, 1]; no measurement shows that hardware does."
    RTZ_CLAMP = (
        "v_cvt_pk_rtz_f16_f32 had `clamp`. LLVM 22 expects it to clamp, but RDNA 2 to 4 ignore it. Other GPUs are "
        "taken to clamp."
    )
    CLOCK = "The kernel read a clock or a hardware id, whose value on a GPU would differ."
    GRID_BARRIER = "A GWS barrier was taken to be set up for the count that it names, as HIP's cooperative launch does."
    INTERRUPT = "The kernel interrupted the host, as printf and signals do. No host runs here, so nothing answered."

    @cached_property
    def bit(self) -> int:
        return 1 << list(Assumption).index(self)
