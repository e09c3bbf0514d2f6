"""Has an atomic find in memory what it found in a capture, where the others may have landed in another order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from difftest.machine.intervention import View
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.trace.index import WaveKey
from difftest.trace.row import Access, Row


class Update(NamedTuple):
    """One lane's atomic."""

    key: WaveKey
    step: int
    text: str
    lane: int  # -1 if the wave makes it as a whole
    space: str
    address: int
    size: int
    held: int  # by the emulator's memory, before
    stored: int  # and after
    seen: int | None  # what it found in the capture

    @property
    def is_adopted(self) -> bool:
        return self.seen not in (None, self.held)

    def after(self, found: int | None) -> int | None:
        """What it would leave, as far as the emulator's own result tells."""
        if found == self.held or facts_of(self.text).update == "swap":
            return self.stored
        if found is not None and facts_of(self.text).update == "add":
            return (found + self.stored - self.held) % (1 << 8 * self.size)
        return None


def adopt_updates(view: View, text: str, row: Row, results: Mapping[str, Array]) -> Iterator[Update]:
    """`row` and `results` are the capture's. The emulator's memory keeps its own order, and so its sums."""
    accesses, ours = view.accesses(), view.written()
    captured = {(each.space, each.store, *place): word for each in row.memory or () for place, word in _words(each)}
    spaces: list[str] = []
    for nth, (load, store) in enumerate(pairwise(accesses)):
        if load.store or not store.store or load.space == "scratch":
            continue
        dwords = load.size // 4
        names = list(ours)[spaces.count(load.space) * dwords :][:dwords]  # an exchange may have two addresses
        spaces.append(load.space)
        for ((lane, address), held), (_, stored) in zip(_words(load), _words(store), strict=True):
            lanes = [lane] if lane >= 0 else _first_lane_and_rest(ours, row)
            returned = sum(int(results[name][lanes[0]]) << 32 * at for at, name in enumerate(names) if results)
            seen = captured.get((load.space, False, lane, address), returned if names and results else None)
            update = Update(row.key, row.step, text, lane, load.space, address, load.size, held, stored, seen)
            yield update
            if seen is None or seen == held:
                continue
            left = update.after(seen)
            left = captured.get((load.space, True, lane, address), stored) if left is None else left
            for access, word in (nth, seen), (nth + 1, left):
                view.note_moved(access, np.array([lane]), np.array([list(word.to_bytes(load.size, "little"))], "u1"))
            for at, name in enumerate(names):
                ours[name][lanes] = seen >> 32 * at & 0xFFFF_FFFF
    for name, values in ours.items():
        view.set_register(name, values)


def _first_lane_and_rest(registers: Mapping[str, Array], row: Row) -> Sequence[int]:
    """The lanes that get the result of an atomic by the whole wave."""
    lanes = max(map(len, registers.values()), default=1)
    return [lane for lane in range(lanes) if row.exec is None or row.exec >> lane & 1] or [0]


def _words(access: Access) -> Iterator[tuple[tuple[int, int], int]]:
    """By lane and address."""
    places = zip(access.lanes.tolist(), access.addresses.tolist(), strict=True)
    words = [] if access.data is None else [int.from_bytes(each.tobytes(), "little") for each in access.data]
    return zip(places, words, strict=False)
