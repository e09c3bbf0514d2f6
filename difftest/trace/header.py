"""What a trace says about itself. It is apart from the columns, so that a run with no trace need not import pyarrow."""

import itertools
import math
import operator
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from difftest.errors import UnsupportedError

OWN_PRODUCER = "difftest"  # of the traces of our emulator
FORMAT_VERSION = 1
HEADER_KEY = b"difftest"  # in the schema's metadata, as JSON

_Address = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_Extent = Annotated[int, msgspec.Meta(ge=1, lt=2**32)]


class Region(msgspec.Struct, frozen=True):
    """A range of guest memory: a buffer, or a dispatch's code, arguments or packet."""

    name: str
    address: _Address
    size: _Address
    dtype: str | None = None  # as in manifests; None unless it is a buffer
    shape: tuple[_Address, ...] = ()


class StartInfo(msgspec.Struct, frozen=True):
    """What else a dispatch was given."""

    mode: _Index
    lds: _Index  # bytes, as allocated
    scratch: _Index  # likewise, for each lane
    vgprs: _Index
    agprs: _Index
    named_barriers: _Index
    sram_ecc: bool
    cluster: tuple[_Extent, _Extent, _Extent]


class DispatchInfo(msgspec.Struct, frozen=True):
    kernel: str
    target: str
    wave_size: Annotated[int, msgspec.Meta(ge=32, le=64, multiple_of=32)]
    workgroups: tuple[_Extent, _Extent, _Extent]
    workgroup_size: tuple[_Extent, _Extent, _Extent]
    entry: _Address  # ELF address
    load_address: _Address | None = None  # guest address of ELF address 0
    code_digest: str | None = None  # equal digests mean the same code
    work_items: tuple[_Extent, _Extent, _Extent] | None = None  # if the last workgroups are partial
    start: StartInfo | None = None


class Filter(msgspec.Struct, frozen=True):
    """What to record. An empty field selects everything."""

    workgroups: tuple[tuple[_Index, _Index, _Index], ...] = ()
    waves: tuple[_Index, ...] = ()
    pcs: tuple[tuple[int, int], ...] = ()  # ranges, both ends included


EVERYTHING = Filter()


class Header(msgspec.Struct, frozen=True, kw_only=True):
    format: Annotated[int, msgspec.Meta(ge=1)] = FORMAT_VERSION
    producer: str
    dispatches: tuple[DispatchInfo, ...]
    regions: tuple[Region, ...] = ()
    filter: Filter = EVERYTHING
    faults: tuple[str, ...] = ()  # fault models in force
    arithmetic: str | None = None  # how matrix and approximate results were computed; None if unknown
    zeroed: bool = False  # registers, LDS and scratch held zero until written
    sequential: bool = False  # rows are in the order in which they took effect, across waves
    unrecorded: tuple[str, ...] = ()  # registers whose writes are left out; a pair goes by its stem


def register_stem(register: str) -> str:
    return register.removesuffix("_lo").removesuffix("_hi")


def header_from(fields: dict[str, Any], name: str) -> Header:
    """The version comes first, because a newer format may have changed the rest."""
    version = fields.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UnsupportedError(f"{name} has trace format {version}; this difftest reads up to format {FORMAT_VERSION}")
    return msgspec.convert(fields, Header)


def promised_waves(dispatch: DispatchInfo, selection: Filter) -> int:
    def waves(shape: Iterable[int]) -> int:
        present = math.ceil(math.prod(shape) / dispatch.wave_size)
        return sum(wave < present for wave in set(selection.waves)) if selection.waves else present

    sizes = dispatch.workgroup_size
    axes = list(zip(dispatch.work_items or map(operator.mul, dispatch.workgroups, sizes), sizes, strict=True))
    if selection.workgroups:
        return sum(
            waves(min(max(items - index * size, 0), size) for index, (items, size) in zip(each, axes, strict=True))
            for each in set(selection.workgroups)
        )
    kinds = itertools.product(*([(items // size, size), (1, items % size)] for items, size in axes))
    return sum(math.prod(count for count, _ in kind) * waves(size for _, size in kind) for kind in kinds)
