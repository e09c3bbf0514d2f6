"""Finds the loads through which a captured wave gets what other waves have rounded in their own way."""

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from difftest.analysis.taints import ROUNDING, Taint, rounded_after
from difftest.trace.arrays import Array
from difftest.trace.executed import executed_in
from difftest.trace.index import WaveKey
from difftest.trace.reader import Trace
from difftest.trace.regions import region_at
from difftest.trace.row import Access

_SPACES = frozenset(("global", "lds"))
_LARGEST_LDS = 1 << 19


def rounded_loads(trace: Trace, captured: Container[WaveKey]) -> Iterator[tuple[WaveKey, int]]:
    """Each by its wave and step. The trace is the emulator's, of every wave in the captured workgroups.

    A buffer counts as a whole: once these workgroups store rounded values to it, others are taken to do so too.
    """
    waves: dict[WaveKey, Taint] = defaultdict(dict)
    lds: dict[object, Array] = defaultdict(lambda: np.zeros(_LARGEST_LDS, bool))
    buffers = set()

    def is_rounded(access: Access, key: WaveKey) -> bool:
        if access.space == "lds":
            return bool(lds[key[:2]][_places(access)].any())
        return access.space == "global" and region_at(trace.header, int(access.addresses[0])) in buffers

    for row in executed_in(trace.batches()):
        accesses = [access for access in row.memory if len(access.addresses)]
        loaded = {access.space for access in accesses if not access.store and is_rounded(access, row.key)}
        if loaded and row.key in captured:
            yield row.key, row.step
        before = waves[row.key]
        rounded = {name: cause for name, cause in before.items() if name not in _SPACES} if row.memory else before
        waves[row.key] = rounded_after({**rounded, **dict.fromkeys(loaded, ROUNDING)} if loaded else rounded, row)
        for access in (access for access in accesses if access.store):
            stores_rounded = access.space in waves[row.key]
            if access.space == "lds":
                lds[row.key[:2]][_places(access)] = stores_rounded and row.key not in captured
            elif access.space == "global" and stores_rounded:
                buffers.add(region_at(trace.header, int(access.addresses[0])))


def _places(access: Access) -> Array:
    places: Array = access.addresses[:, None].astype(np.int64) + np.arange(access.size)
    return places
