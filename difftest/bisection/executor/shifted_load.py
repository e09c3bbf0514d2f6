"""Dumps show what a load gave, and not where from. This looks for a constant offset that explains all its lanes."""

import numpy as np

from difftest.bisection.executor.prober import Prober, Snapshot
from difftest.bisection.executor.search import Bracket
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed
from difftest.trace.regions import region_at

_FARTHEST = 1 << 16  # bytes


def load_offset(prober: Prober, bracket: Bracket, row: Executed) -> int | None:
    """Only for a load that copies whole dwords to VGPRs, and only if no other offset would do."""
    if len(row.memory) != 1 or not isinstance(theirs := bracket.bad.theirs, Snapshot):
        return None
    (access,), sides = row.memory, [side.registers.get(row.key.wave, {}) for side in (bracket.bad.ours, theirs)]
    if access.store or len(access.lanes) < 2 or not row.writes or not all(row.writes.keys() <= set(s) for s in sides):
        return None
    ours, loaded = (
        np.stack([side[name][access.lanes] for name in row.writes], axis=1).view(np.uint8) for side in sides
    )
    region = region_at(prober.header, int(access.addresses[0])) if access.space == "global" else None
    buffer = region and prober.plan.workload.buffers.get(region.name)
    memory = buffer.data if buffer else bracket.good.ours.lds if access.space == "lds" else None
    if memory is None or access.data is None or not np.array_equal(ours, access.data):
        return None
    places = access.addresses.astype(int) - (region.address if region else 0)
    return _only_offset(memory.reshape(-1).view(np.uint8), places, loaded)


def _only_offset(memory: Array, places: Array, loaded: Array) -> int | None:
    room = len(memory) - loaded.shape[1] - places.max()
    offsets = np.arange(max(-places.min(), -_FARTHEST), min(room, _FARTHEST) + 1)
    for (lane, nth), byte in np.ndenumerate(loaded):
        offsets = offsets[memory[places[lane] + nth + offsets] == byte]
    return int(offsets[0]) if len(offsets) == 1 else None
