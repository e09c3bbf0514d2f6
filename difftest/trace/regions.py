"""Guest addresses as a region plus an offset."""

from collections.abc import Sequence
from typing import Protocol

from difftest.trace.header import Region


class HasRegions(Protocol):
    """A trace's header, or the address space of a run."""

    @property
    def regions(self) -> Sequence[Region]: ...


def region_at(header: HasRegions, address: int) -> Region | None:
    return next((region for region in header.regions if 0 <= address - region.address < region.size), None)


def region_near(header: HasRegions, address: int) -> Region | None:
    """The one that holds the address, or else the nearest, if that is close."""

    def distance(region: Region) -> int:
        return max(region.address - address, address - region.address - region.size)

    nearest = region_at(header, address) or min(header.regions, key=distance, default=None)
    return nearest if nearest and distance(nearest) <= max(nearest.size, 1 << 16) else None


def name_address(header: HasRegions, space: str, address: int) -> str:
    """`c+0x40` or `lds+0x200`. A stray address is given from the nearest buffer too, if that is close."""
    if space != "global":
        return f"{space}+{address:#x}"
    if region := region_at(header, address):
        return relative(region, address)
    if region := region_near(header, address):
        return f"{relative(region, address)} (outside)"
    return f"{address:#x}" + " (unmapped)" * bool(header.regions)


def relative(region: Region, address: int) -> str:
    name = f"({region.name})" if " " in region.name else region.name
    return f"{name}{address - region.address:+#x}"
