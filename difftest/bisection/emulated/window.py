"""Narrows two long runs of the same code down to the stretch in which they first differ, without tracing either."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from difftest.machine.checkpoints import BEGINNING, INTERVAL, SAVING_INTERVAL, Checkpoint, Savepoint
from difftest.machine.outcome import Run

Emulate = Callable[..., Run]  # `execute`, on fresh buffers, with all but `on_checkpoint` given

_LEAD = SAVING_INTERVAL // INTERVAL  # checkpoints that a side may be ahead by; they keep savepoints alive


class Interval(NamedTuple):
    """Counted in instructions. Up to `start`, the runs leave the same registers, LDS and global memory."""

    start: int
    stop: int
    savepoints: list[Savepoint]  # each side's latest before `start`


class _AbandonedError(Exception):
    pass


def first_window(sides: tuple[Emulate, Emulate]) -> Interval | tuple[Run, ...]:
    """If the runs never differ, their outcomes. They run side by side, and no further than they agree."""
    abandoned = threading.Event()
    reports: list[queue.Queue[Checkpoint | None]] = [queue.Queue(_LEAD) for _ in sides]

    def run(side: int) -> Run:
        def report(checkpoint: Checkpoint) -> None:
            if abandoned.is_set():
                raise _AbandonedError
            reports[side].put(checkpoint)

        try:
            return sides[side](on_checkpoint=report)
        finally:
            reports[side].put(None)

    with ThreadPoolExecutor(len(sides)) as pool:
        runs = [pool.submit(run, side) for side in range(len(sides))]
        try:
            agreed = [Checkpoint(0, 0, BEGINNING)] * len(sides)
            for pair in _pairs(*reports):
                for side, checkpoint in enumerate(pair):
                    if checkpoint is None:
                        runs[side].result()  # raises what ended it, if that was an error
                reached = [checkpoint for checkpoint in pair if checkpoint]
                if pair[0] != pair[1]:
                    stop = max(checkpoint.instructions for checkpoint in reached)
                    return Interval(agreed[0].instructions, stop, [checkpoint.savepoint for checkpoint in agreed])
                agreed = reached
            return tuple(each.result() for each in runs)
        finally:
            abandoned.set()
            for each in reports:  # a side may be waiting for room
                while not each.empty():
                    each.get()


def _pairs(*reports: "queue.Queue[Checkpoint | None]") -> Iterator[list[Checkpoint | None]]:
    while True:
        yield (pair := [each.get() for each in reports])
        if None in pair:
            return
