"""One record for each GPU. Code asks a record for a property and never tests its name."""

from dataclasses import dataclass, replace
from enum import IntEnum

from difftest.errors import UnsupportedError


class Generation(IntEnum):
    """Targets of one generation share their instruction encodings."""

    GFX9 = 90
    GFX11 = 110
    GFX12 = 120
    GFX125 = 125


@dataclass(frozen=True)
class Target:
    name: str
    elf_machine: int  # EF_AMDGPU_MACH, the low byte of e_flags
    generation: Generation
    wave_sizes: tuple[int, ...]  # the default comes first
    lds_bytes: int = 64 * 1024
    lds_granule: int = 512
    cdna: int = 0  # the version, which decides wait states and matrix rounding; 0 if we know of none
    accumulators: bool = False  # has AGPRs
    unified_registers: bool = False  # AGPRs and VGPRs share one allocation
    packed_workitem_ids: bool = True  # all three in v0
    architected_scratch: bool = True  # the hardware, not an SGPR, holds each wave's scratch base
    preload_prologue: int = 0  # bytes at the entry that a launch with preloaded arguments skips
    sram_ecc: bool = False  # unless a code object turns it off; it makes d16 loads zero the other half
    atomics_keep_denormals: bool = True  # in f32 sums in global memory
    fnuz_fp8: bool = False  # AMD's fp8 formats, not OCP's

    def __hash__(self) -> int:
        return self.elf_machine  # caches hash a target for each instruction


GFX908 = Target(
    "gfx908",
    0x30,
    Generation.GFX9,
    (64,),
    cdna=1,
    accumulators=True,
    packed_workitem_ids=False,
    architected_scratch=False,
    sram_ecc=True,
    atomics_keep_denormals=False,
)
GFX90A = replace(
    GFX908,
    name="gfx90a",
    elf_machine=0x3F,
    cdna=2,
    unified_registers=True,
    packed_workitem_ids=True,
    preload_prologue=256,
)
GFX942 = replace(
    GFX90A,
    name="gfx942",
    elf_machine=0x4C,
    cdna=3,
    architected_scratch=True,
    atomics_keep_denormals=True,
    fnuz_fp8=True,
)
GFX950 = replace(
    GFX942, name="gfx950", elf_machine=0x4F, cdna=4, lds_bytes=160 * 1024, lds_granule=1280, fnuz_fp8=False
)
GFX1100 = Target("gfx1100", 0x41, Generation.GFX11, (32, 64))
GFX1200 = replace(GFX1100, name="gfx1200", elf_machine=0x48, generation=Generation.GFX12)
GFX1250 = replace(
    GFX1200,
    name="gfx1250",
    elf_machine=0x49,
    generation=Generation.GFX125,
    wave_sizes=(32,),
    lds_bytes=320 * 1024,
    lds_granule=2048,
    sram_ecc=True,
)

TARGETS = {
    target.name: target
    for target in (
        GFX908,
        GFX90A,
        GFX942,
        GFX950,
        replace(GFX942, name="gfx9-4-generic", elf_machine=0x5F),
        GFX1100,
        replace(GFX1100, name="gfx1101", elf_machine=0x46),
        replace(GFX1100, name="gfx1102", elf_machine=0x47),
        replace(GFX1100, name="gfx1103", elf_machine=0x44),
        replace(GFX1100, name="gfx1150", elf_machine=0x43),
        replace(GFX1100, name="gfx1151", elf_machine=0x4A),
        replace(GFX1100, name="gfx11-generic", elf_machine=0x54),
        GFX1200,
        replace(GFX1200, name="gfx1201", elf_machine=0x4E),
        replace(GFX1200, name="gfx12-generic", elf_machine=0x59),
        GFX1250,
    )
}


def target_named(name: str) -> Target:
    """Takes a processor name, with or without features such as `:xnack-`."""
    processor = name.strip().lower().partition(":")[0]
    if processor not in TARGETS:
        raise UnsupportedError(f"target {name} is not supported; the targets are {', '.join(TARGETS)}")
    return TARGETS[processor]
