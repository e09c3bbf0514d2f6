"""One record for each GPU. Code asks a record for a feature, and never tests its name or its generation."""

from enum import IntEnum
from typing import Any, Literal

import msgspec

from difftest.errors import UnsupportedError


class Generation(IntEnum):
    """Targets of one generation share their instruction encodings. It selects those tables, and nothing else."""

    GFX9 = 90
    GFX10 = 100
    GFX11 = 110
    GFX12 = 120
    GFX125 = 125


class Target(msgspec.Struct, frozen=True):  # a dataclass with so many fields would slow every start
    name: str
    elf_machine: int  # EF_AMDGPU_MACH, the low byte of e_flags
    generation: Generation
    wave_sizes: tuple[int, ...]  # the default comes first

    # Registers.
    sgprs: int = 106  # if there are fewer, FLAT_SCRATCH and XNACK_MASK follow them
    allocates_sgprs: bool = False  # or else every wave has all of them
    null_register: bool = False
    null_before_m0: bool = False  # the two have swapped their operand codes
    accumulators: bool = False  # has AGPRs
    unified_registers: bool = False  # AGPRs and VGPRs share one allocation
    vgpr_banks: bool = False  # MODE extends the numbers of VGPRs to 1,024
    shared_vgprs: bool = False  # the halves of a wave64 may have some in common
    gpr_indexing: bool = False  # MODE can make M0 index VGPRs
    vector_skipping: bool = False  # MODE has VSKIP
    ieee_mode: bool = False  # MODE has IEEE and DX10_CLAMP; without them, NaNs are treated as IEEE 754-2019 says
    scc_in_status: bool = False
    high_half_apertures: bool = False  # a 32-bit read of an aperture gives its high half
    sram_ecc: bool = False  # unless a code object turns it off; it makes d16 loads zero the other half

    # Launches.
    xnack: bool = False  # code may be built to retry accesses that fault
    packed_workitem_ids: bool = False  # all three in v0
    architected_scratch: bool = False  # the hardware, not an SGPR, holds each wave's scratch base
    architected_sgprs: bool = False  # ttmp7 to ttmp9 hold the ids of the workgroup (16 bits for y and z) and the wave
    wave_id_in_workgroup_info: bool = False
    wide_user_sgpr_count: bool = False
    dynamic_vgprs: Literal["rsrc2", "rsrc3"] | None = None  # the word of the kernel descriptor that turns them on
    clusters: bool = False
    preload_prologue: int = 0  # bytes at the entry that a launch with preloaded arguments skips

    # Memory.
    lds_bytes: int = 64 * 1024
    lds_granule: int = 512
    lds_bits_in_m0: int = 16
    largest_scratch_offset: int = 4095
    global_scratch: bool = False  # a flat address of scratch names its lane
    signed_global_offset: bool = False  # the VGPR that is added to a base in SGPRs
    aligns_scalar_terms: bool = False  # a scalar access aligns each term of its address, and not their sum
    unified_formats: bool = False  # a buffer descriptor has one code for its format, and chooses its range check
    fewer_formats: bool = False  # that code has 6 bits and not 7, and skips most of the packed formats
    swizzle_sizes: bool = False  # a buffer descriptor chooses the size of a swizzled element
    flat_offset_bug: bool = False  # a flat access to global memory loses its immediate offset
    repeats_first_component: bool = False  # in the channels that a formatted store leaves out; or else they get 0
    flat_keeps_denormals: bool = False  # in an atomic, even where it reaches LDS
    wide_descriptors: bool = False  # a buffer descriptor has a base of 57 bits
    direct_lds_loads: bool = False
    lds_transposes: bool = False
    async_copies: bool = False  # tensor transfers too
    tensor_multicast: bool = False
    atomics_keep_denormals: bool = True  # in f32 sums in global memory

    # Waiting and ordering.
    store_counter: bool = False  # or else stores count as loads
    split_counters: bool = False  # each counter has its own wait instruction
    flat_counts_in_order: bool = False  # on both of its counters, wherever it reaches
    most_pending_lds: int = 63
    split_barriers: bool = False  # into a signal and a wait
    named_barriers: bool = False
    barrier_releases_stores: bool = False  # even those in flight, so LLVM waits for none before it
    caches: Literal["gcn", "cdna3", "rdna", "rdna3", "rdna4", "cdna5"] = "gcn"  # and how instructions control them
    software_wait_states: bool = False  # some dependencies are not interlocked
    forwarding_hazards: bool = False  # nor are some results that go from one VALU instruction to the next
    branch_offset_bug: bool = False  # a branch over exactly 63 dwords goes wrong
    stale_vccz: bool = False  # after a write to half of VCC
    scheduling_modes: bool = False  # a wave can turn off the interlocks between the VALU and memory instructions
    coexecution: bool = False  # the VALU runs beside a product or a transcendental, without an interlock
    replay_counter: bool = False  # XCNT counts the accesses that XNACK may still replay
    unordered_load_results: bool = False  # two vector loads may write one register in either order
    loads_hold_every_lane: bool = False  # the lanes that EXEC leaves out of a load must wait for it too
    cdna2_bugs: bool = False  # hazards/spacing describes these bugs
    rdna1_bugs: bool = False
    denormal_mode_bug: bool = False
    deallocation_bug: bool = False
    transcendental_use_bug: bool = False
    wide_multiply_add_bug: bool = False
    wave64_bugs: bool = False
    sgpr_read_bug: bool = False

    # Arithmetic.
    literal64: bool = False
    true16: bool = False  # each half of a VGPR is a register
    zeroes_high_halves: bool = False  # most 16-bit results do
    wave_dpp: bool = False  # DPP can cross rows
    half_wave_permutes: bool = False  # each half of a wave64 permutes alone
    gcn_min_max: bool = False  # of two NaNs the second wins, and a median is found by dropping the largest
    cdna4_min_max: bool = False  # but only in a choice between two f32 or f64
    repeats_inline_floats: bool = False  # in both halves of a packed source that has no op_sel
    f32_inline_for_bf16: bool = False  # a bf16 source takes half of an inline f32
    repeats_packed_sgprs: bool = False  # one SGPR feeds both halves of a packed f32 source
    rtz_ignores_modifiers: bool = False  # v_cvt_pk_rtz_f16_f32 does, both clamp and omod
    two_over_pi_bits: int = 1201  # that v_trig_preop_f64 knows
    fnuz_fp8: bool = False  # AMD's fp8 formats, not OCP's
    e5m3: bool = False
    byte_sel: bool = False  # a field of fp8 conversions, in place of op_sel and the output modifiers
    rdna_fp8: bool = False  # fp8 conversions are those that were measured on gfx1201
    block_scales: bool = False  # WMMA and conversions take MX scales, which lanes share
    converts_blocks_of_16: bool = False  # as well as of 32

    # Assembly, as LLVM prints it.
    message_operations: bool = False  # a message has an operation and a stream
    omits_zero_offset: bool = False  # of a scalar load
    assembled_as: str = ""  # a relative, for a target that LLVM 22 does not know
    hold_counter: bool = False  # s_waitcnt_depctr has a field for it

    # Matrix and dot products.
    summation: Literal["rounded once", "pairwise", "cdna3", "cdna4", "rdna3", "rdna4"] | None = None  # if measured
    float_dots: Literal["flushing", "fused", "as matrices"] | None = None
    wmma_layout: Literal["copied", "halved", "dealt"] | None = None  # how the lanes share A and B
    fast_mfma: bool = False  # narrow factors take half the passes, in a pipe apart from f32's
    late_mfma_results: bool = False

    def __hash__(self) -> int:
        return self.elf_machine  # caches hash a target for each instruction

    def __repr__(self) -> str:
        return self.name  # and the key of each compiled handler spells it out

    @property
    def is_generic(self) -> bool:
        return self.name in _FAMILIES

    def runs_on(self, gpu: "Target") -> bool:
        return self is gpu or gpu.name in _FAMILIES.get(self.name, ())

    def like(self, name: str, elf_machine: int, gains: str = "", loses: str = "", **values: Any) -> "Target":
        """Another target. `gains` and `loses` list the features that it turns on and off."""
        values |= dict.fromkeys(gains.split(), True) | dict.fromkeys(loses.split(), False)
        return msgspec.structs.replace(self, name=name, elf_machine=elf_machine, **values)


_FAMILIES = {
    "gfx9-generic": ("gfx900", "gfx906"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx10-1-generic": ("gfx1010", "gfx1011", "gfx1012"),
    "gfx10-3-generic": ("gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"),
    "gfx11-generic": ("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
    "gfx12-generic": ("gfx1200", "gfx1201"),
    "gfx12-5-generic": ("gfx1250",),
}
_GCN = Target("", 0, Generation.GFX9, (64,), sgprs=102, most_pending_lds=15, float_dots="flushing")
_RDNA = Target("", 0, Generation.GFX11, (32, 64), caches="rdna", float_dots="as matrices")

GFX900 = _GCN.like(
    "gfx900",
    0x2C,
    "allocates_sgprs gpr_indexing vector_skipping ieee_mode scc_in_status high_half_apertures xnack direct_lds_loads "
    "software_wait_states stale_vccz zeroes_high_halves wave_dpp gcn_min_max message_operations",
    loses="atomics_keep_denormals",
)
GFX906 = GFX900.like("gfx906", 0x2F, "sram_ecc")
GFX908 = GFX906.like("gfx908", 0x30, "accumulators", summation="rounded once")
GFX90A = GFX908.like(
    "gfx90a",
    0x3F,
    "unified_registers packed_workitem_ids barrier_releases_stores cdna2_bugs",
    preload_prologue=256,
    summation="pairwise",
)
GFX942 = GFX90A.like(
    "gfx942",
    0x4C,
    "architected_scratch atomics_keep_denormals forwarding_hazards fnuz_fp8 fast_mfma",
    loses="cdna2_bugs",
    caches="cdna3",
    summation="cdna3",
    float_dots="fused",
)
GFX950 = GFX942.like(
    "gfx950",
    0x4F,
    "lds_transposes late_mfma_results cdna4_min_max",
    "fnuz_fp8",
    lds_bytes=160 << 10,
    lds_granule=1280,
    summation="cdna4",
    float_dots="as matrices",
)
GFX1010 = _RDNA.like(
    "gfx1010",
    0x33,
    "null_register ieee_mode scc_in_status xnack unified_formats flat_offset_bug direct_lds_loads store_counter "
    "flat_counts_in_order half_wave_permutes gcn_min_max message_operations omits_zero_offset shared_vgprs "
    "branch_offset_bug rdna1_bugs denormal_mode_bug",
    loses="atomics_keep_denormals",
    generation=Generation.GFX10,
    largest_scratch_offset=2047,
    float_dots="flushing",
)
GFX1030 = GFX1010.like(
    "gfx1030",
    0x36,
    "wave_id_in_workgroup_info hold_counter rtz_ignores_modifiers",
    "xnack flat_offset_bug branch_offset_bug rdna1_bugs",
)
GFX1100 = _RDNA.like(
    "gfx1100",
    0x41,
    "null_register ieee_mode scc_in_status packed_workitem_ids architected_scratch wave_id_in_workgroup_info "
    "unified_formats store_counter true16 half_wave_permutes repeats_inline_floats omits_zero_offset "
    "flat_counts_in_order null_before_m0 fewer_formats swizzle_sizes hold_counter shared_vgprs rtz_ignores_modifiers "
    "deallocation_bug transcendental_use_bug wide_multiply_add_bug wave64_bugs loads_hold_every_lane",
    caches="rdna3",
    summation="rdna3",
    wmma_layout="copied",
)
GFX1150 = GFX1100.like("gfx1150", 0x43, loses="transcendental_use_bug wide_multiply_add_bug")
GFX1200 = GFX1100.like(
    "gfx1200",
    0x48,
    "architected_sgprs aligns_scalar_terms split_counters split_barriers byte_sel rdna_fp8 "
    "repeats_first_component flat_keeps_denormals scheduling_modes unordered_load_results sgpr_read_bug",
    loses="ieee_mode scc_in_status half_wave_permutes omits_zero_offset shared_vgprs "
    "transcendental_use_bug wide_multiply_add_bug wave64_bugs loads_hold_every_lane",
    generation=Generation.GFX12,
    dynamic_vgprs="rsrc2",
    largest_scratch_offset=2**23 - 1,
    caches="rdna4",
    two_over_pi_bits=1184,
    summation="rdna4",
    wmma_layout="halved",
)
GFX1250 = GFX1200.like(
    "gfx1250",
    0x49,
    "vgpr_banks sram_ecc wide_user_sgpr_count clusters global_scratch signed_global_offset wide_descriptors literal64 "
    "lds_transposes async_copies named_barriers f32_inline_for_bf16 repeats_packed_sgprs e5m3 block_scales "
    "tensor_multicast converts_blocks_of_16 coexecution replay_counter",
    loses="rdna_fp8 rtz_ignores_modifiers deallocation_bug sgpr_read_bug",
    generation=Generation.GFX125,
    wave_sizes=(32,),
    dynamic_vgprs="rsrc3",
    lds_bytes=320 << 10,
    lds_granule=2048,
    lds_bits_in_m0=20,
    caches="cdna5",
    two_over_pi_bits=1201,
    summation=None,
    float_dots=None,
    wmma_layout="dealt",
)

TARGETS = {
    target.name: target
    for target in (
        GFX908,
        GFX90A,
        GFX942,
        GFX950,
        GFX942.like("gfx9-4-generic", 0x5F),
        GFX906,
        GFX900,
        GFX900.like("gfx9-generic", 0x51),
        GFX1010,
        GFX1010.like("gfx1011", 0x34),
        GFX1010.like("gfx1012", 0x35),
        GFX1010.like("gfx10-1-generic", 0x52),
        GFX1030,
        GFX1030.like("gfx1031", 0x37),
        GFX1030.like("gfx1032", 0x38),
        GFX1030.like("gfx1033", 0x39),
        GFX1030.like("gfx1034", 0x3E),
        GFX1030.like("gfx1035", 0x3D),
        GFX1030.like("gfx1036", 0x45),
        GFX1030.like("gfx10-3-generic", 0x53),
        GFX1100,
        GFX1100.like("gfx1101", 0x46),
        GFX1100.like("gfx1102", 0x47),
        GFX1100.like("gfx1103", 0x44),
        GFX1150,
        GFX1150.like("gfx1151", 0x4A),
        GFX1150.like("gfx1152", 0x55),
        GFX1150.like("gfx1153", 0x58),
        GFX1100.like("gfx11-generic", 0x54),
        GFX1200,
        GFX1200.like("gfx1201", 0x4E),
        GFX1200.like("gfx12-generic", 0x59),
        GFX1250,
        GFX1250.like("gfx1250-strict", 0xEB, loses="tensor_multicast converts_blocks_of_16", assembled_as="gfx1250"),
        GFX1250.like("gfx12-5-generic", 0x5B, assembled_as="gfx1250"),
    )
}


def target_named(name: str) -> Target:
    """Takes a processor name, with or without features such as `:xnack-`."""
    processor = name.strip().lower().partition(":")[0]
    if processor not in TARGETS:
        raise UnsupportedError(f"target {name} is not supported; the targets are {', '.join(TARGETS)}")
    return TARGETS[processor]
