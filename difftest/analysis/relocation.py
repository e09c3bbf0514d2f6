"""Two traces whose buffers or code lie at different guest addresses."""

import numpy as np

from difftest.trace.arrays import Array
from difftest.trace.header import Header


class Relocation:
    def __init__(self, left: Header, right: Header) -> None:
        theirs = {region.name: region for region in right.regions}
        pairs = [(region, theirs[region.name]) for region in left.regions if region.name in theirs]
        self._moved = [(ours, other) for ours, other in pairs if ours.address != other.address]
        self.unknown = not pairs and bool(left.regions or right.regions)

    def __bool__(self) -> bool:
        return bool(self._moved)

    def translate(self, addresses: Array) -> Array:
        """The second side's global addresses as the first side would have them."""
        translated = addresses.copy()
        for ours, theirs in self._moved:
            offsets = addresses - np.uint64(theirs.address)
            np.copyto(translated, offsets + np.uint64(ours.address), where=offsets < theirs.size)
        return translated

    def same_pointer(self, left: Array, right: Array) -> Array:
        """Flags the pairs of dwords that are the low, or the high, halves of one place in a moved region."""
        same = np.zeros(len(left), bool)
        for ours, theirs in self._moved:
            offsets = left - np.uint32(ours.address % 2**32)
            same |= (offsets == right - np.uint32(theirs.address % 2**32)) & (offsets <= min(ours.size, 2**32 - 1))
            highs = [
                (half >= region.address >> 32) & (half <= (region.address + region.size) >> 32)
                for half, region in ((left, ours), (right, theirs))
            ]
            same |= highs[0] & highs[1]
        return same
