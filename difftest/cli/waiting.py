"""Shows that a long command is alive."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1


@contextmanager
def spinning() -> Iterator[None]:
    """Only on a terminal, and only after a second. rich's own would cost every quick command its import."""
    done = threading.Event()
    spinner = threading.Thread(target=_spin, args=(done,), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        done.set()
        spinner.join()


def _spin(done: threading.Event) -> None:
    started = time.monotonic()
    if not sys.stderr.isatty() or done.wait(_QUIET_SECONDS):
        return
    for frame in cycle("|/-\\"):
        print(f"\r{frame} working, {time.monotonic() - started:.0f} s", end="", file=sys.stderr, flush=True)
        if done.wait(_FRAME_SECONDS):
            break
    print("\r\x1b[K", end="", file=sys.stderr, flush=True)
