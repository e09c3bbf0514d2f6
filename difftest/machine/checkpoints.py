"""Digests of the whole machine at regular points of a run. Two runs whose digests agree have had the same effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.threads import Observer

INTERVAL = 1 << 18  # instructions
SAVING_INTERVAL = 1 << 24  # instructions, at least
_INSTRUCTIONS_PER_SAVED_BYTE = 4  # so that copying takes about a tenth of the time at most
_MOST_SAVED_BYTES = 128 << 20


class Savepoint(NamedTuple):
    """A place to resume from. No workgroup is under way there, so memory is all that there is to keep."""

    dispatch: int = 0
    cluster: int = 0
    instructions: int = 0
    assumptions: int = 0
    memory: Sequence[NDArray[np.uint8]] = ()


BEGINNING = Savepoint()


@dataclass(frozen=True)
class Checkpoint:
    instructions: int
    digest: int
    savepoint: Savepoint = field(compare=False)  # the latest


class Checkpointer(Observer):
    """One serves all the dispatches of a run."""

    def __init__(self, report: Callable[[Checkpoint], None]) -> None:
        self._report, self._savepoint = report, BEGINNING
        self._fingerprints: dict[ResidentCluster, tuple[int, int]] = {}

    def watching(self, launch: ResidentLaunch, earlier: int) -> "Checkpointer":
        """`earlier` counts the instructions of the dispatches before this one."""
        self._launch, self._earlier = launch, earlier
        return self

    def instructions_until_look(self, instructions: int) -> int:
        return INTERVAL - instructions % INTERVAL

    def look(self, instructions: int, clusters: Sequence[ResidentCluster]) -> None:
        known, self._fingerprints = self._fingerprints, {}
        for cluster in clusters:  # most of those that are parked have not run since
            is_current = cluster in known and known[cluster][0] == cluster.state.executed
            self._fingerprints[cluster] = (
                known[cluster] if is_current else (cluster.state.executed, cluster.fingerprint())
            )
        digest = hash((self._launch.shared.store_digest, *self._fingerprints.values()))
        self._report(Checkpoint(self._earlier + instructions, digest, self._savepoint))
        unsaved = self._earlier + instructions - self._savepoint.instructions
        size = self._launch.space.writable_bytes
        is_due = unsaved >= max(SAVING_INTERVAL, _INSTRUCTIONS_PER_SAVED_BYTE * size)
        if clusters and is_due and size <= _MOST_SAVED_BYTES:
            clusters[0].state.announces_start = 1

    def between_clusters(self, instructions: int, following: int) -> None:
        launch, memory = self._launch, [mapping.data.copy() for mapping in self._launch.space.writable]
        self._savepoint = Savepoint(launch.number, following, self._earlier + instructions, launch.assumptions, memory)
