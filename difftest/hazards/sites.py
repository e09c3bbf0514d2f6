"""The instructions of a translation, by the numbers that native code knows them by."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping

from difftest.hazards.limits import uncheckable
from difftest.hazards.native.shadow import SITE_BITS
from difftest.machine.instrumentation import Placed, PlacedBlock

Edge = tuple[int, int]  # from one block to another, by their first sites; a wave's first comes from 0


class Sites(Mapping[int, Placed]):
    """They count from 1."""

    def __init__(self) -> None:
        self.blocks: dict[int, PlacedBlock] = {}  # by their first sites
        self._firsts, self._count = list[int](), 0

    def add(self, block: PlacedBlock) -> int:
        """Returns its first site."""
        first, last = self._count + 1, self._count + len(block)
        if (last + 1) >> SITE_BITS:
            raise uncheckable(f"in over {1 << SITE_BITS:,} instructions of one kernel")
        self.blocks[first] = block
        self._firsts.append(first)
        self._count = last
        return first

    def __getitem__(self, site: int) -> Placed:
        if not 1 <= site <= self._count:
            raise KeyError(site)
        first = self._firsts[bisect_right(self._firsts, site) - 1]
        placed: Placed = self.blocks[first][site - first]
        return placed

    def __iter__(self) -> Iterator[int]:
        return iter(range(1, self._count + 1))

    def __len__(self) -> int:
        return self._count


class SiteTable:
    def __init__(self) -> None:
        self.sites = Sites()
        self.clear_paths: set[frozenset[Edge]] = set()  # that are known to break no rule of spacing
