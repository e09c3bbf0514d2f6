"""Memory of the program's own that it has pinned. difftest cannot map those pages, so kernels work on a mirror."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.arena import Arena
from difftest.hosts.hsa.process import Process, Word, serves
from difftest.hosts.hsa.protocol import Status, StatusError
from difftest.machine.device import Device
from difftest.machine.host_memory import zeros
from difftest.trace.header import Region
from difftest.workload.model import Buffer


class _Mirror(NamedTuple):
    region: Region
    data: NDArray[np.uint8]
    base: NDArray[np.uint8]  # what the program had, when the two last agreed


class Pins:
    """A mirror is made when a kernel first reaches for it, and lasts until that kernel ends."""

    def __init__(self, process: Process, arena: Arena, device: Device) -> None:
        self._process, self._arena, self._device = process, arena, device
        self._pins: list[range] = []
        self._names: dict[range, str] = {}  # of the spans that the device knows to fault on
        self._named_pins: list[range] = []  # from which those were made
        self._numbers = itertools.count(1)
        self._mirrors: dict[range, _Mirror] = {}

    @serves("amd_memory_lock_to_pool")
    def _pin_to_pool(
        self, address: int, size: int, agents: int, count: Word, _pool: int, _flags: Word, out: int
    ) -> None:
        self._pin(address, size, agents, count, out)

    @serves("amd_memory_lock")
    def _pin(self, address: int, size: int, _agents: int, _count: Word, out: int) -> None:
        if not address or not size:
            raise StatusError(Status.INVALID_ARGUMENT)
        for end in address, address + size - 1:
            self._process.read(end, 1)
        self._pins.append(range(address, address + size))
        self._process.pack("Q", out, address)

    @serves("amd_memory_unlock")
    def _unpin(self, address: int) -> None:
        if not (pin := next((each for each in self._pins[::-1] if each.start == address), None)):
            raise StatusError(Status.INVALID_ARGUMENT)
        self._pins.remove(pin)

    def at(self, address: int) -> range | None:
        return next((each for each in self._pins[:] if address in each), None)

    @property
    def spans(self) -> list[range]:
        return self._joined(self._pins[:])

    def _joined(self, pins: list[range]) -> list[range]:
        """Those that overlap become one."""
        spans: list[range] = []
        for pin in sorted(pins, key=lambda each: each.start):
            if spans and pin.start <= spans[-1].stop:
                spans[-1] = range(spans[-1].start, max(spans[-1].stop, pin.stop))
            elif not self._arena.holds(pin.start):
                spans.append(pin)
        return spans

    def is_mirrored(self, address: int) -> bool:
        return bool(self._mirrors) and any(address in span for span in self._mirrors)

    def start_kernel(self, mirrors_all: bool) -> None:
        """A span is left as a freed buffer, or a load from it could pass for an over-read of its neighbour."""
        if (pins := self._pins[:]) != self._named_pins:
            known, self._names, self._named_pins = self._names, {}, pins
            for span in self._joined(pins):
                self._names[span] = name = known.get(span) or f"pinned{next(self._numbers)}"
                if span not in known:
                    self._device.free(self._device.allocate(name, Buffer(zeros(len(span)), span.start, is_shared=True)))
        if mirrors_all:
            self.provide([span.start for span in self._names])

    def provide(self, addresses: Iterable[int]) -> bool:
        """Says whether that took a new mirror."""
        before = len(self._mirrors)
        for address, (span, name) in itertools.product(addresses, self._names.items()):
            if address in span and span not in self._mirrors:
                with suppress(StatusError):  # HIP keeps its pins for a while, even of memory that has been freed
                    self._process.read_into(base := np.empty(len(span), np.uint8), span.start)
                    buffer = Buffer(base.copy(), span.start, is_shared=True)
                    self._mirrors[span] = _Mirror(self._device.allocate(name, buffer), buffer.data, base)
        return len(self._mirrors) > before

    def push(self) -> None:
        """Only the bytes that the kernel changed, as the program may have changed those between."""
        for region, data, base in self._mirrors.values():
            if not (changed := data != base).any():
                continue
            with suppress(StatusError):
                self._process.read_into(theirs := np.empty_like(base), region.address)
                if (changed & (theirs != base)).any():
                    raise UnsupportedError(
                        "the program and a kernel change the same registered bytes at once. That is supported only in"
                        " memory from hipHostMalloc or hipMallocManaged"
                    )
                self._process.write_some(region.address, data, changed)

    def pull(self) -> None:
        """After a `push`. If the first reading shows a flag, the second has what was written before that."""
        for _, (region, data, base) in itertools.product(range(2), self._mirrors.values()):
            with suppress(StatusError):
                self._process.read_into(base, region.address)
            data[:] = base

    def end_kernel(self) -> None:
        self.push()
        while self._mirrors:
            self._device.free(self._mirrors.popitem()[1].region)
