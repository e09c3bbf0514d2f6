"""Caps on what a block may use. Time is the process's CPU time, so a busy machine does not matter."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa


class Hang(BaseException):
    pass


@contextmanager
def time_cap(seconds=20):
    def interrupt(*_):
        raise Hang

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@contextmanager
def lowered(kind, limit):
    previous = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, previous)


def memory_cap(spare=2 << 30):
    pa.allocate_buffer(1)  # Arrow's allocator reserves a GiB of addresses when it is first used
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return lowered(resource.RLIMIT_AS, mapped + spare)
