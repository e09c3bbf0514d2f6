"""Digests of the whole machine at regular points of a run. Two runs whose digests agree have had the same effects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from difftest.machine.launch import Launch, ResidentCluster
from difftest.machine.threads import Observer

INTERVAL = 1 << 18  # instructions


class Checkpoint(NamedTuple):
    instructions: int
    digest: int


class Checkpointer(Observer):
    def __init__(self, launch: Launch, earlier: int, report: Callable[[Checkpoint], None]) -> None:
        """`earlier` counts the instructions of the dispatches before this one."""
        self._launch, self._earlier, self._report = launch, earlier, report
        self._fingerprints: dict[ResidentCluster, tuple[int, int]] = {}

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
        self._report(Checkpoint(self._earlier + instructions, digest))
