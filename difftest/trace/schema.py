"""The trace format. docs/traces.md describes it for users."""

import math
import operator
from typing import Annotated

import msgspec
import pyarrow as pa

FORMAT_VERSION = 1
HEADER_KEY = b"difftest"  # in the schema's metadata, as JSON

_Address = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

REGISTER_VALUE = pa.struct(
    [
        ("register", pa.string()),  # one dword: v7, a0, s12, ttmp9, vcc_lo, exec_hi, m0, scc, mode
        ("lanes", pa.uint64()),  # the lanes written, as a mask; 0 for a scalar register
        ("values", pa.list_(pa.uint32())),  # one for each lane of the wave, or one for a scalar register
    ]
)

MEMORY_ACCESS = pa.struct(
    [
        ("space", pa.string()),  # global, lds or scratch
        ("store", pa.bool_()),  # an atomic is a load and then a store; so is a copy
        ("size", pa.uint32()),  # bytes at each address
        ("lanes", pa.uint64()),  # the lanes that reached memory; 0 for an access that the wave makes as a whole
        ("addresses", pa.list_(pa.uint64())),  # one for each lane of the wave, or one for a whole-wave access
        ("data", pa.binary()),  # `size` bytes for each address; address and data are 0 for lanes left out
    ]
)

SCHEMA = pa.schema(
    [
        ("dispatch", pa.uint32()),
        ("workgroup_x", pa.uint32()),
        ("workgroup_y", pa.uint32()),
        ("workgroup_z", pa.uint32()),
        ("wave", pa.uint32()),
        ("step", pa.uint64()),  # instructions that the wave executed before this one
        ("pc", pa.uint64()),  # the ELF address
        ("instruction", pa.string()),
        ("exec", pa.uint64()),  # before the instruction
        ("epoch", pa.uint32()),  # workgroup barriers that the wave had passed
        ("order", pa.uint64()),  # place among the dispatch's atomics and coherent accesses; null for other rows
        ("state", pa.list_(REGISTER_VALUE)),  # registers before a wave's first row or a row after a gap, else null
        ("reads", pa.list_(pa.string())),  # registers read, implied ones included; EXEC only as an operand
        ("writes", pa.list_(REGISTER_VALUE)),
        ("memory", pa.list_(MEMORY_ACCESS)),
        ("end", pa.string()),  # finished or faulted, on a wave's last row; a wave without one was cut off
    ]
)


class Region(msgspec.Struct, frozen=True):
    """A range of guest memory: a buffer, or a dispatch's code, arguments or packet."""

    name: str
    address: _Address
    size: _Address
    dtype: str | None = None  # as in manifests; None unless it is a buffer
    shape: tuple[int, ...] = ()


class DispatchInfo(msgspec.Struct, frozen=True):
    kernel: str
    target: str
    wave_size: Annotated[int, msgspec.Meta(ge=32, le=64, multiple_of=32)]
    workgroups: tuple[int, int, int]
    workgroup_size: tuple[int, int, int]
    entry: _Address  # ELF address
    load_address: int | None = None  # guest address of ELF address 0
    code_digest: str | None = None  # equal digests mean the same code


class Filter(msgspec.Struct, frozen=True):
    """What to record. An empty field selects everything."""

    workgroups: tuple[tuple[int, int, int], ...] = ()
    waves: tuple[int, ...] = ()
    pcs: tuple[tuple[int, int], ...] = ()  # ranges, both ends included


class Header(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    producer: str
    dispatches: tuple[DispatchInfo, ...]
    regions: tuple[Region, ...] = ()
    filter: Filter = Filter()
    faults: tuple[str, ...] = ()  # fault models in force
    arithmetic: str | None = None  # how matrix and approximate results were computed; None if unknown
    zeroed: bool = False  # registers, LDS and scratch held zero until written
    sequential: bool = False  # rows are in the order in which they took effect, across waves


def promised_waves(dispatch: DispatchInfo, selection: Filter) -> int:
    per_workgroup = math.ceil(math.prod(dispatch.workgroup_size) / dispatch.wave_size)
    waves = sum(wave < per_workgroup for wave in set(selection.waves)) if selection.waves else per_workgroup
    inside = sum(all(map(operator.lt, workgroup, dispatch.workgroups)) for workgroup in set(selection.workgroups))
    return waves * (inside if selection.workgroups else math.prod(dispatch.workgroups))
