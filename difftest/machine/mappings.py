"""Which host bytes lie at each guest address: a search tree that Python edits and native code walks."""

import ctypes
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.machine.host_memory import address_of
from difftest.state.over_reads import NEAR
from difftest.state.records import Extent
from difftest.trace.header import Region

NO_BYTES = np.empty(0, np.uint8)


class Mapping:
    """A region's bytes, or one segment of a code object's. Those past the region's end yield to any other mapping."""

    def __init__(self, region: Region, array: NDArray[Any], writable: bool = False, offset: int = 0) -> None:
        self.region, self.array, self.address = region, array, region.address + offset
        self.data = data = array.reshape(-1).view(np.uint8)
        self.record = record = Extent.new(start=self.address, size=min(len(data), region.size), readable=len(data))
        record.hosts[0] = record.hosts[1] = address_of(data)
        record.writable, record.priority = len(data) * writable, zlib.crc32(self.address.to_bytes(8)) >> 1
        self.twin = NO_BYTES  # a monitor's copy, at `record.hosts[1]`

    def own_bytes(self) -> None:
        """So that the host can change what is a view of a code object."""
        if not self.data.flags.writeable:
            self.array = self.data = self.data.copy()
            self.record.hosts[0] = self.record.hosts[1] = address_of(self.data)


class MappingTree:
    """A treap, so that a change or a search takes logarithmic time. An empty mapping at 0 is below every address."""

    def __init__(self) -> None:
        self.root, self._mappings = 0, dict[int, Mapping]()
        nothing = Mapping(Region("", 0, 0), NO_BYTES)
        nothing.record.priority = 1 << 31  # it stays the root, so a launch finds what is added while it runs
        self.add(nothing)
        self.nothing = self.root
        Extent.at(self.nothing).forbidden = NEAR  # a null pointer

    def add(self, mapping: Mapping) -> None:
        node = ctypes.addressof(mapping.record)
        self._mappings[node] = mapping
        lower, higher = _split(self.root, mapping.address + bool(len(mapping.data)))  # an empty one hides no other
        self.root = _joined(_joined(lower, node), higher)

    def remove(self, address: int) -> Mapping:
        lower, rest = _split(self.root, address)
        node, higher = _split(rest, address + 1)
        self.root = _joined(lower, higher)
        return self._mappings.pop(node)

    def below(self, address: int) -> Mapping:
        """The last that starts at or below the address."""
        node = found = self.root
        while node:
            record = self._mappings[node].record
            found, node = (node, record.higher) if record.start <= address else (found, record.lower)
        return self._mappings[found]


def _split(tree: int, address: int) -> tuple[int, int]:
    """Into those that start below the address, and the rest."""
    if not tree:
        return 0, 0
    root = Extent.at(tree)
    if root.start < address:
        root.higher, higher = _split(root.higher, address)
        return tree, higher
    lower, root.lower = _split(root.lower, address)
    return lower, tree


def _joined(lower: int, higher: int) -> int:
    if not (lower and higher):
        return lower or higher
    first, second = Extent.at(lower), Extent.at(higher)
    if first.priority > second.priority:
        first.higher = _joined(first.higher, higher)
        return lower
    second.lower = _joined(lower, second.lower)
    return higher
