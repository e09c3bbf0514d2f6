"""A process's allocations on its device, the host memory that it has pinned, and copies between all of them."""

import itertools
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.hosts.hsa.arena import Arena
from difftest.hosts.hsa.lock import DeviceLock
from difftest.hosts.hsa.pins import Pins
from difftest.hosts.hsa.process import Process, Word, serves
from difftest.hosts.hsa.protocol import Status, StatusError
from difftest.machine.device import Device
from difftest.machine.host_memory import zeros
from difftest.trace.header import Region
from difftest.workload.model import Buffer

CPU, GPU = 0x10, 0x20  # the agents' handles

_KERNARG, _FINE, _COARSE, _EXTENDED = 1, 2, 4, 8
_UNKNOWN, _ALLOCATED, _PINNED = 0, 1, 2  # kinds of pointer
_HUGE_PAGE = 1 << 21


class Pool(NamedTuple):
    owner: int
    flags: int  # none for LDS


POOLS = {
    0x100 + nth: pool
    for nth, pool in enumerate(
        [
            *(Pool(CPU, flags) for flags in (_FINE, _FINE | _KERNARG, _COARSE)),
            *(Pool(GPU, flags) for flags in (_COARSE, _FINE, _EXTENDED, 0)),
        ]
    )
}


class _Allocation(NamedTuple):
    region: Region
    pool: Pool


class Memory:
    """The device may only be touched under `lock`, which a running kernel holds unless it waits for the host."""

    def __init__(self, process: Process, arena: Arena, device: Device) -> None:
        self._process, self._arena, self._device = process, arena, device
        self.lock = DeviceLock()
        self.capacity = self.available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        self._allocations: dict[int, _Allocation] = {}
        self._numbers = itertools.count(1)
        self.pins = Pins(process, arena, device)
        self._put_off: list[Callable[[], None]] | None = None  # while a kernel runs

    def pool(self, handle: int) -> Pool:
        if handle not in POOLS:
            raise StatusError(Status.INVALID_MEMORY_POOL)
        return POOLS[handle]

    @serves("amd_memory_pool_allocate")
    def _allocate(self, handle: int, size: int, _flags: Word, out: int) -> None:
        pool = self.pool(handle)
        if not size or not out:
            raise StatusError(Status.INVALID_ARGUMENT)
        if not pool.flags or size > self.capacity:
            raise StatusError(Status.INVALID_ALLOCATION)
        with self.lock:
            if pool.owner == CPU:
                address = self._arena.take(size)
                name, buffer = "host", Buffer(self._arena.bytes_at(address, size), address, is_shared=True)
            elif size <= self.available:
                name, buffer = "device", Buffer(zeros(size, size >= _HUGE_PAGE), unwritten=True)
                self.available -= size
            else:
                raise StatusError(Status.OUT_OF_RESOURCES)
            region = self._device.allocate(f"{name}{next(self._numbers)}", buffer)
            self._allocations[region.address] = _Allocation(region, pool)
        self._process.pack("Q", out, region.address)

    @serves("amd_memory_pool_free", "memory_free")
    def _free(self, address: int) -> None:
        with self.lock:
            if address not in self._allocations:
                raise StatusError(Status.INVALID_ALLOCATION if address else Status.SUCCESS)
            self.when_idle(partial(self._release, self._allocations.pop(address)))

    def when_idle(self, unmap: Callable[[], None]) -> None:
        """A kernel that waits for the host may still look at what is unmapped meanwhile."""
        with self.lock:
            if self._put_off is None:
                unmap()
            else:
                self._put_off.append(unmap)

    def _release(self, allocation: _Allocation) -> None:
        self._device.free(allocation.region)
        if allocation.pool.owner == CPU:
            self._arena.give_back(allocation.region.address)
        else:
            self.available += allocation.region.size

    @serves("amd_agents_allow_access", "memory_register", "memory_deregister")
    def _allow(self) -> None:
        """The GPU reaches every allocation already, and registering is only a hint."""

    @serves("amd_pointer_info")
    def _describe(self, address: int, out: int) -> None:
        with self.lock:
            region = self._region_at(address)
            allocation = region and self._allocations.get(region.address)
        fields = _UNKNOWN, 0, 0, 0, 0, 0, 0
        if allocation:
            start, pool = allocation.region.address, allocation.pool
            fields = _ALLOCATED, start, start * (pool.owner == CPU), allocation.region.size, 0, pool.owner, pool.flags
        elif pin := self.pins.at(address):
            fields = _PINNED, pin.start, pin.start, len(pin), 0, CPU, _COARSE
        (room,) = self._process.unpack("I", out)
        self._process.write(out + 4, struct.pack("<I5QI", *fields)[: room - 4])

    @serves("memory_copy")
    def copy(self, destination: int, source: int, size: int) -> None:
        """Either may be any memory of the host's."""
        with self.lock:
            device = self._device
            match bool(self._region_at(destination)), bool(self._region_at(source)):
                case True, True:
                    device.copy(destination, source, size)
                case True, False:
                    device.store(destination, size, lambda data, at: self._process.read_into(data, source + at))
                case False, True:
                    device.fetch(source, size, lambda data, at: self._process.write(destination + at, data))
                case _:
                    self._process.write(destination, self._process.read(source, size))

    def split(self, destination: int, source: int, size: int) -> Iterator[tuple[int, int, int]]:
        """A copy, cut wherever it leaves a buffer. Mapped buffers may adjoin."""
        while size:
            ends = ((self._region_at(at), at) for at in (destination, source))
            part = min([size, *(region.address + region.size - at for region, at in ends if region)])
            yield destination, source, part
            destination, source, size = destination + part, source + part, size - part

    def read(self, address: int, size: int) -> bytes:
        """Under the lock."""
        is_ours = self._region_at(address)
        return self._device.bytes_at(address, size).tobytes() if is_ours else self._process.read(address, size)

    def fill(self, address: int, size: int, pattern: bytes) -> None:
        with self.lock:
            if not self._region_at(address):
                self._process.write(address, pattern * (size // len(pattern)))
                return
            self._device.store(address, size, partial(_repeat, pattern))

    @serves("amd_memory_fill")
    def _fill_words(self, address: int, word: Word, count: int) -> None:
        self.fill(address, 4 * count, word.to_bytes(4, "little"))

    def is_reachable(self, address: int, size: int) -> bool:
        """By the GPU."""
        region = self._region_at(address)
        spans = [range(region.address, region.address + region.size)] if region else self.pins.spans
        return any(address in span and address + size <= span.stop for span in spans)

    def _region_at(self, address: int) -> Region | None:
        """A mirror is for its kernel alone."""
        return None if self.pins.is_mirrored(address) else self._device.region_at(address)

    def start_kernel(self, mirrors_all_pins: bool) -> None:
        self.pins.start_kernel(mirrors_all_pins)
        self._put_off = []

    def end_kernel(self) -> None:
        put_off, self._put_off = self._put_off, None
        for unmap in put_off or ():
            unmap()
        self.pins.end_kernel()

    @contextmanager
    def for_host(self) -> Iterator[None]:
        """In the middle of a kernel."""
        self.pins.push()
        with self.lock.lent():
            yield
        self.pins.pull()


def _repeat(pattern: bytes, data: NDArray[np.uint8], offset: int) -> None:
    pattern = pattern[offset % len(pattern) :] + pattern[: offset % len(pattern)]
    if len(set(pattern)) == 1:
        data.fill(pattern[0])
        return
    tile = np.frombuffer(pattern * max(1, (1 << 16) // len(pattern)), np.uint8)
    whole = len(data) - len(data) % len(tile)
    data[:whole].reshape(-1, len(tile))[:], data[whole:] = tile, tile[: len(data) - whole]
