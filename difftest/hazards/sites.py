"""The instructions of a translation, by the numbers that native code knows them by."""

from collections.abc import Sequence

from difftest.hazards.limits import uncheckable
from difftest.hazards.native.shadow import SITE_BITS
from difftest.machine.instrumentation import Placed

Edge = tuple[int, int]  # from one block to another, by their first sites; a wave's first comes from 0


class SiteTable:
    def __init__(self) -> None:
        self.sites: dict[int, Placed] = {}
        self.blocks: dict[int, Sequence[Placed]] = {}  # by their first sites
        self.clear_paths: set[frozenset[Edge]] = set()  # that are known to break no rule of spacing

    def add(self, block: Sequence[Placed]) -> int:
        """Returns its first site."""
        first = len(self.sites) + 1
        if (first + len(block)) >> SITE_BITS:
            raise uncheckable(f"in over {1 << SITE_BITS:,} instructions of one kernel")
        self.blocks[first] = block
        self.sites.update(enumerate(block, first))
        return first
