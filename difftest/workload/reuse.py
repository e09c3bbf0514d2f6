"""Lets a run leave its results in the caller's arrays, while the workload still stands for the same test."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.workload.dtypes import bits_of
from difftest.workload.model import Buffer, LastRun, Workload


def as_given(workload: Workload) -> Workload:
    """As it was before any `run`, but for the buffers that the caller has changed since."""
    if not any(buffer.last_run for buffer in workload.buffers.values()):
        return workload
    return replace(
        workload, buffers={name: replace(each, data=_start(each)) for name, each in workload.buffers.items()}
    )


@contextmanager
def from_its_start(workload: Workload) -> Iterator[None]:
    """Takes back the last run's results, and notes those of the block, so that they can be taken back in turn."""
    buffers = [] if workload.is_disposable else list(workload.buffers.values())
    starts = [_start(buffer).copy() for buffer in buffers]
    for buffer, start in zip(buffers, starts, strict=True):
        if buffer.last_run:
            buffer.data[...] = start
    try:
        with delivering(workload):
            yield
    finally:
        for buffer, start in zip(buffers, starts, strict=True):
            buffer.last_run = None if _same(buffer.data, start) else LastRun(start, buffer.data.copy())


@contextmanager
def delivering(workload: Workload) -> Iterator[None]:
    """Where poison stands in for the caller's array, that array gets the elements that the block stores."""
    pending = [
        (buffer.stands_for, buffer.data, buffer.data.copy())
        for buffer in workload.buffers.values()
        if buffer.stands_for is not None and buffer.stands_for.flags.writeable
    ]
    try:
        yield
    finally:
        for array, data, start in pending:
            np.copyto(array, data, where=bits_of(data) != bits_of(start))


def _start(buffer: Buffer) -> NDArray[Any]:
    last = buffer.last_run
    return last.before if last and _same(buffer.data, last.after) else buffer.data


def _same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return np.array_equal(first.reshape(-1).view(np.uint8), second.reshape(-1).view(np.uint8))
