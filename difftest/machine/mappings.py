"""Which host bytes lie at each guest address: a search tree that Python edits and native code walks."""

import ctypes
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.machine.host_memory import address_of
from difftest.state.over_reads import NEAR
from difftest.state.records import Extent
from difftest.trace.header import Region

NO_BYTES = np.empty(0, np.uint8)
_LINKS = Extent.offset_of("lower"), Extent.offset_of("higher")


class Mapping:
    """A region's bytes, or one segment of a code object's. Those past the region's end yield to any other mapping."""

    def __init__(self, region: Region, array: NDArray[Any], writable: bool = False, offset: int = 0) -> None:
        self.region, self.array, self.address = region, array, region.address + offset
        self.data = data = array.reshape(-1).view(np.uint8)
        self.record = record = Extent.new(start=self.address, size=min(len(data), region.size), readable=len(data))
        record.hosts[0] = record.hosts[1] = address_of(data)
        record.writable, record.priority = len(data) * writable, zlib.crc32(self.address.to_bytes(8)) >> 1
        self.node = ctypes.addressof(record)
        self.twin = NO_BYTES  # a monitor's copy, at `record.hosts[1]`

    def own_bytes(self) -> None:
        """So that the host can change what is a view of a code object."""
        if not self.data.flags.writeable:
            self.array = self.data = self.data.copy()
            self.record.hosts[0] = self.record.hosts[1] = address_of(self.data)


class Leaves:
    """Mappings that come and go together, again and again. While the tree is as it was, their places are known."""

    def __init__(self, mappings: Sequence[Mapping]) -> None:
        self.mappings = mappings
        self.version = -1  # of the tree without them, for which the links hold
        self.links: Sequence[tuple[ctypes.c_uint64, Mapping]] = ()  # each with the mapping that it leads to
        for each in mappings:
            each.record.priority = 0

    def forget_places(self) -> None:
        """A workload may have many thousands that are used once, and the garbage collector would walk over them all."""
        self.version, self.links = -1, ()


class MappingTree:
    """A treap, so that a change or a search takes logarithmic time. An empty mapping at 0 is below every address."""

    def __init__(self) -> None:
        nothing = Mapping(Region("", 0, 0), NO_BYTES)
        nothing.record.forbidden = NEAR  # a null pointer
        self.root = nothing.node  # for good, so a launch finds what is added while it runs
        self._mappings, self._version = {self.root: nothing}, 0

    def add(self, mapping: Mapping) -> None:
        self._version += 1
        self._insert(mapping)

    def graft(self, leaves: Leaves, check: Callable[[Mapping], None]) -> None:
        """All or none, and only one set at a time. `check` may refuse a place that is new."""
        if leaves.version == self._version:
            for link, mapping in leaves.links:
                link.value, self._mappings[mapping.node] = mapping.node, mapping
            return
        links: list[tuple[ctypes.c_uint64, Mapping]] = []
        leaves.links = links
        try:
            for mapping in leaves.mappings:
                check(mapping)
                links.append((self._insert(mapping), mapping))
        except BaseException:
            self._cut(leaves)
            raise
        leaves.version = self._version

    def prune(self, leaves: Leaves) -> None:
        if leaves.version == self._version:
            self._cut(leaves)
        else:
            for mapping in leaves.mappings:
                self.remove(mapping.address)

    def _cut(self, leaves: Leaves) -> None:
        for link, mapping in leaves.links:
            link.value = 0
            del self._mappings[mapping.node]

    def _insert(self, mapping: Mapping) -> ctypes.c_uint64:
        """Returns the link to it."""
        record, key = mapping.record, mapping.address + bool(len(mapping.data))  # an empty one hides no other
        parent, priority = self._mappings[self.root], record.priority
        node, is_higher = parent.record.higher, True
        while node and self._mappings[node].record.priority >= priority:
            is_higher = (parent := self._mappings[node]).address < key
            node = parent.record.higher if is_higher else parent.record.lower
        record.lower, record.higher = _split(node, key)
        self._mappings[mapping.node] = mapping
        link = ctypes.c_uint64.from_address(parent.node + _LINKS[is_higher])
        link.value = mapping.node
        return link

    def remove(self, address: int) -> Mapping:
        self._version += 1
        parent = mapping = self._mappings[self.root]
        while mapping.address != address:
            parent, is_higher = mapping, mapping.address < address
            mapping = self._mappings[parent.record.higher if is_higher else parent.record.lower]
        setattr(parent.record, "higher" if is_higher else "lower", _joined(mapping.record.lower, mapping.record.higher))
        return self._mappings.pop(mapping.node)

    def below(self, address: int) -> Mapping:
        """The last that starts at or below the address."""
        found = mapping = self._mappings[self.root]
        while node := mapping.record.higher if found is mapping else mapping.record.lower:
            if (mapping := self._mappings[node]).address <= address:
                found = mapping
        return found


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
