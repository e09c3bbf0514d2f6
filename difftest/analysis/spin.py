"""Loops that poll memory run a different number of times on each side, so they are aligned at their exit."""

import numpy as np

from difftest.trace.row import Access, Row
from difftest.trace.wave import Wave

_LONGEST_SPIN = 64  # instructions in one pass


def last_poll(wave: Wave, poll: Row) -> Row:
    """Skips the passes that leave nothing behind. Outside a spin loop, that is none."""
    while poll.pc is not None:
        again = wave.first_visit({poll.pc}, poll.position + 1, poll.position + 1 + _LONGEST_SPIN)
        if not (again and _same_addresses(poll, again) and _is_idle(wave, poll, again)):
            break
        poll = again
    return poll


def _same_addresses(first: Row, second: Row) -> bool:
    ours, theirs = ([access.addresses for access in row.memory or ()] for row in (first, second))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _is_idle(wave: Wave, poll: Row, again: Row) -> bool:
    """Whether a pass changes no memory and hands no register on to the next."""
    if again.step - poll.step != again.position - poll.position:
        return False
    inputs: set[str] = set()
    outputs: set[str] = set()
    for row in wave.rows(poll.position, again.position):
        if row.reads is None or row.writes is None or row.memory is None or _changes_memory(row):
            return False
        inputs |= set(row.reads) - outputs - (row.writes.keys() if row.position == poll.position else set())
        outputs |= row.writes.keys()
    return not {name for name in inputs & outputs if not name.startswith("exec")} and poll.exec == again.exec


def _changes_memory(row: Row) -> bool:
    """A failed compare-and-swap stores what it loaded."""
    accesses = row.memory or []
    loads = [access for access in accesses if not access.store]
    return not all(any(_same_bytes(store, load) for load in loads) for store in accesses if store.store)


def _same_bytes(first: Access, second: Access) -> bool:
    if first.space != second.space or first.data is None or second.data is None:
        return False
    return np.array_equal(first.addresses, second.addresses) and np.array_equal(first.data, second.data)
