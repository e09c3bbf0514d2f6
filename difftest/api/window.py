"""Narrows two long runs of the same code down to the stretch in which they first differ, without tracing either."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from difftest.machine.checkpoints import Checkpoint
from difftest.machine.outcome import Outcome

Emulate = Callable[..., Outcome]  # `execute`, on fresh buffers, with all but `on_checkpoint` given


class Window(NamedTuple):
    """Counted in instructions. Up to `start`, the runs leave the same registers, LDS and global memory."""

    start: int
    stop: int


class _AbandonedError(Exception):
    pass


def first_window(sides: tuple[Emulate, Emulate]) -> Window | tuple[Outcome, ...]:
    """If the runs never differ, their outcomes. They run side by side, and no further than they agree."""
    abandoned = threading.Event()
    reports: list[queue.SimpleQueue[Checkpoint | None]] = [queue.SimpleQueue() for _ in sides]

    def run(side: int) -> Outcome:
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
            agreed = 0
            for pair in _pairs(*reports):
                for side, checkpoint in enumerate(pair):
                    if checkpoint is None:
                        runs[side].result()  # raises what ended it, if that was an error
                if pair[0] != pair[1]:
                    return Window(agreed, max(checkpoint.instructions for checkpoint in pair if checkpoint))
                agreed = pair[0].instructions if pair[0] else agreed
            return tuple(each.result() for each in runs)
        finally:
            abandoned.set()


def _pairs(*reports: "queue.SimpleQueue[Checkpoint | None]") -> Iterator[list[Checkpoint | None]]:
    while True:
        yield (pair := [each.get() for each in reports])
        if None in pair:
            return
