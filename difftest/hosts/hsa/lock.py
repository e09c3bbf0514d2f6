"""The right to touch a process's device."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class DeviceLock:
    """It is re-entrant. Any of the threads that run a kernel may lend it, whichever of them took it."""

    def __init__(self) -> None:
        self._lock, self._waiters = threading.Lock(), set[int]()
        self._owner = self._depth = 0

    def __enter__(self) -> None:
        if self._owner != (own := threading.get_ident()):
            self._waiters.add(own)
            self._lock.acquire()
            self._waiters.remove(own)
            self._owner = own
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._owner = 0
            self._lock.release()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Python's locks are not fair, so it is not taken back before those that waited have had it."""
        held, waiters = (self._owner, self._depth), self._waiters.copy()
        self._owner = self._depth = 0
        self._lock.release()
        try:
            yield
            while waiters := waiters & self._waiters:
                time.sleep(0)
        finally:
            self._lock.acquire()
            self._owner, self._depth = held
