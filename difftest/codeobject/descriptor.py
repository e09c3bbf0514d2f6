"""The 64-byte kernel descriptor, as LLVM's AMDGPUUsage lays it out."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from difftest.isa.targets import Target

DESCRIPTOR_BYTES = 64

# Where each word starts, in bits.
_RSRC3, _RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = 352, 384, 416, 448, 464

T = TypeVar("T", int, bool)


class _BitField(Generic[T]):
    def __init__(self, kind: type[T], low: int, width: int = 1) -> None:
        self.kind: type[T] = kind
        self.low = low
        self.mask = (1 << width) - 1

    def __get__(self, descriptor: "KernelDescriptor", owner: type) -> T:
        return self.kind(descriptor.bits >> self.low & self.mask)


@dataclass(frozen=True)
class KernelDescriptor:
    """A field that the target lacks reads as zero."""

    bits: int
    target: Target

    group_segment_size = _BitField(int, 0, 32)
    private_segment_size = _BitField(int, 32, 32)
    kernarg_size = _BitField(int, 64, 32)
    _entry_offset = _BitField(int, 128, 64)

    _accum_offset = _BitField(int, _RSRC3, 6)
    _shared_vgpr_blocks = _BitField(int, _RSRC3, 4)
    _named_barrier_blocks = _BitField(int, _RSRC3 + 14, 3)
    _split_workgroups = _BitField(bool, _RSRC3 + 16)
    _dynamic_vgprs_in_rsrc3 = _BitField(bool, _RSRC3 + 17)

    _vgpr_blocks = _BitField(int, _RSRC1, 6)
    _sgpr_blocks = _BitField(int, _RSRC1 + 6, 4)
    float_mode = _BitField(int, _RSRC1 + 12, 8)
    _dx10_clamp = _BitField(bool, _RSRC1 + 21)
    _ieee_mode = _BitField(bool, _RSRC1 + 23)
    fp16_overflow = _BitField(bool, _RSRC1 + 26)
    _workgroup_processor_mode = _BitField(bool, _RSRC1 + 29)

    resources = _BitField(int, _RSRC2, 32)  # the whole of COMPUTE_PGM_RSRC2
    enable_private_segment = _BitField(bool, _RSRC2)
    _user_sgpr_count = _BitField(int, _RSRC2 + 1, 5)
    _wide_user_sgpr_count = _BitField(int, _RSRC2 + 1, 6)
    _dynamic_vgprs_in_rsrc2 = _BitField(bool, _RSRC2 + 6)
    enable_workgroup_id_x = _BitField(bool, _RSRC2 + 7)
    enable_workgroup_id_y = _BitField(bool, _RSRC2 + 8)
    enable_workgroup_id_z = _BitField(bool, _RSRC2 + 9)
    enable_workgroup_info = _BitField(bool, _RSRC2 + 10)
    _last_workitem_id = _BitField(int, _RSRC2 + 11, 2)

    enable_private_segment_buffer = _BitField(bool, _PROPERTIES)
    enable_dispatch_ptr = _BitField(bool, _PROPERTIES + 1)
    enable_queue_ptr = _BitField(bool, _PROPERTIES + 2)
    enable_kernarg_segment_ptr = _BitField(bool, _PROPERTIES + 3)
    enable_dispatch_id = _BitField(bool, _PROPERTIES + 4)
    enable_flat_scratch_init = _BitField(bool, _PROPERTIES + 5)
    enable_private_segment_size = _BitField(bool, _PROPERTIES + 6)
    _wave32 = _BitField(bool, _PROPERTIES + 10)
    uses_dynamic_stack = _BitField(bool, _PROPERTIES + 11)

    preload_length = _BitField(int, _PRELOAD, 7)  # in dwords, as is the offset
    preload_offset = _BitField(int, _PRELOAD + 7, 9)

    @property
    def entry_offset(self) -> int:
        """From the descriptor to the first instruction."""
        return self._entry_offset - (self._entry_offset >> 63 << 64)

    @property
    def wave_size(self) -> int:
        if len(self.target.wave_sizes) == 1:
            return self.target.wave_sizes[0]
        return 32 if self._wave32 else 64

    @property
    def vgpr_count(self) -> int:
        """Registers allocated to each lane, accumulators included where they share the file."""
        granule = 16 if self.target.vgpr_banks else 8 if self.wave_size == 32 or self.target.unified_registers else 4
        return (self._vgpr_blocks + 1) * granule

    @property
    def dynamic_vgprs(self) -> bool:
        flags = {"rsrc2": self._dynamic_vgprs_in_rsrc2, "rsrc3": self._dynamic_vgprs_in_rsrc3, None: False}
        return flags[self.target.dynamic_vgprs]

    @property
    def shares_vgprs(self) -> bool:
        return self.target.shared_vgprs and self.wave_size == 64 and self._shared_vgpr_blocks > 0

    @property
    def spans_compute_units(self) -> bool:
        """Whether the waves of one workgroup may have different vector caches."""
        if self.target.caches in ("rdna", "rdna3", "rdna4"):
            return self._workgroup_processor_mode
        return self._split_workgroups and self.target.unified_registers

    @property
    def accum_offset(self) -> int:
        """The VGPR that holds a0 in a unified register file."""
        return (self._accum_offset + 1) * 4 if self.target.unified_registers else 0

    @property
    def named_barrier_count(self) -> int:
        return self._named_barrier_blocks * 4 if self.target.named_barriers else 0

    @property
    def dx10_clamp(self) -> bool:
        return self._dx10_clamp and self.target.ieee_mode

    @property
    def ieee_mode(self) -> bool:
        return self._ieee_mode and self.target.ieee_mode

    @property
    def user_sgpr_count(self) -> int:
        return self._wide_user_sgpr_count if self.target.wide_user_sgpr_count else self._user_sgpr_count

    @property
    def workitem_id_dimensions(self) -> int:
        """1 for x alone, 2 for x and y, 3 for all."""
        return min(self._last_workitem_id + 1, 3)

    def with_entry(self, offset: int) -> "KernelDescriptor":
        return self._with("_entry_offset", offset)

    def with_every_sgpr(self) -> "KernelDescriptor":
        return self._with("_sgpr_blocks", 13) if self.target.allocates_sgprs else self

    def with_more_vgprs(self) -> "KernelDescriptor":
        """A block more, below any accumulators."""
        grown = self._with("_vgpr_blocks", self._vgpr_blocks + 1)
        return grown._with("_accum_offset", min(self._accum_offset + 2, 63)) if self.target.unified_registers else grown

    def with_scratch(self, size: int) -> "KernelDescriptor":
        return self._with("private_segment_size", size)._with("enable_private_segment", True)

    def _with(self, name: str, value: int) -> "KernelDescriptor":
        field: _BitField[int] = vars(KernelDescriptor)[name]
        others = self.bits & ~(field.mask << field.low)
        return KernelDescriptor(others | (value & field.mask) << field.low, self.target)
