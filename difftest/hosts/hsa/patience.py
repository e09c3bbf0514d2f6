"""Tells a kernel that waits for the program from one that will never go on."""

import time
from pathlib import Path

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.protocol import ARENA, REPLY

LONGEST_WAIT_SECONDS = 60.0

_QUIET_SECONDS = 1.0
_SIGHTINGS = 50
_FUTEX, _RECEIVE = "202", "45"  # system calls


class Patience:
    def __init__(self, pid: int) -> None:
        self._threads = Path(f"/proc/{pid}/task")
        self._active_at, self._sightings = 0.0, 0

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    def lasts(self, stalled_seconds: float) -> bool:
        """Until every thread of the program has often been seen to wait for the GPU, or for another thread."""
        is_quiet = min(stalled_seconds, time.monotonic() - self._active_at) > _QUIET_SECONDS
        calls = self._system_calls() if is_quiet else []
        if not calls or not all(call == ["running"] or _only_waits(call) for call in calls):
            self._sightings = 0
        elif ["running"] not in calls:  # a thread that waits for a signal wakes often
            self._sightings += 1
        if self._sightings < _SIGHTINGS and stalled_seconds > LONGEST_WAIT_SECONDS:
            raise UnsupportedError(
                f"the kernel has only spun for {LONGEST_WAIT_SECONDS:.0f} s. That is a deadlock, unless the program, "
                "which is still active, was yet to answer it"
            )
        return self._sightings < _SIGHTINGS

    def _system_calls(self) -> list[list[str]]:
        try:
            return [(thread / "syscall").read_text(encoding="ascii").split() for thread in self._threads.iterdir()]
        except OSError:
            return []


def _only_waits(call: list[str]) -> bool:
    """With no timeout, or in the runtime's library."""
    match call:
        case [number, address, _, _, timeout, *_] if number == _FUTEX:
            return address == hex(ARENA) or timeout == hex(0)
        case [number, _, _, size, *_] if number == _RECEIVE:
            return size == hex(REPLY.size)
    return False
