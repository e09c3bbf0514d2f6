"""Addresses and memory that a program gets separately, and then joins. HIP 7 does that for a graph's allocations."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.memory import CPU, GPU, Memory
from difftest.hosts.hsa.process import Process, Word, serves
from difftest.hosts.hsa.protocol import ARENA, Status, StatusError
from difftest.machine.address_space import LEAST_SPACING
from difftest.machine.device import Device
from difftest.machine.host_memory import round_up, zeros
from difftest.trace.header import Region
from difftest.workload.model import Buffer

_FIRST_ADDRESS = ARENA // 2
_GRANULE = 4096
_READ_WRITE = 3  # hsa_access_permission_t


@dataclass
class _Backing:
    data: NDArray[np.uint8]
    region: Region | None = None  # where it is mapped
    is_new: bool = True
    is_held: bool = True  # by the program's handle


class VirtualMemory:
    def __init__(self, process: Process, memory: Memory, device: Device) -> None:
        self._process, self._memory, self._device = process, memory, device
        self._next, self._numbers = _FIRST_ADDRESS, itertools.count(1)
        self._reserved: dict[int, int] = {}  # sizes
        self._vacant: dict[int, list[int]] = defaultdict(list)  # by size
        self._handles: dict[int, _Backing] = {}
        self._mapped: dict[int, _Backing] = {}

    @serves("amd_vmem_address_reserve")
    def _reserve(self, out: int, size: int, wish: int) -> None:
        self._reserve_aligned(out, size, wish, _GRANULE)

    @serves("amd_vmem_address_reserve_align")
    def _reserve_aligned(self, out: int, size: int, _wish: int, alignment: int) -> None:
        _require(size > 0 and not size % _GRANULE)
        with self._memory.lock:
            vacant, alignment = self._vacant[size], max(alignment, LEAST_SPACING)
            if vacant and not vacant[-1] % alignment:
                address = vacant.pop()
            elif (address := round_up(self._next, alignment)) + size + LEAST_SPACING <= ARENA:
                self._next = address + size + LEAST_SPACING
            else:
                raise StatusError(Status.OUT_OF_RESOURCES)
            self._reserved[address] = size
        self._process.pack("Q", out, address)

    @serves("amd_vmem_address_free")
    def _free(self, address: int, size: int) -> None:
        with self._memory.lock:
            _require(self._reserved.get(address) == size and not self._overlapping(address, size))
            self._vacant[self._reserved.pop(address)].append(address)

    @serves("amd_vmem_handle_create")
    def _create(self, pool: int, size: int, _kind: Word, _flags: int, out: int) -> None:
        if self._memory.pool(pool).owner == CPU:
            raise UnsupportedError("of host memory")
        _require(size > 0 and not size % _GRANULE)
        with self._memory.lock:
            if size > self._memory.available:
                raise StatusError(Status.OUT_OF_RESOURCES)
            self._memory.available -= size
            self._handles[handle := next(self._numbers)] = _Backing(zeros(size))
        self._process.pack("Q", out, handle)

    @serves("amd_vmem_handle_release")
    def _release(self, handle: int) -> None:
        with self._memory.lock:
            _require(handle in self._handles)
            (backing := self._handles.pop(handle)).is_held = False
            self._drop_if_unused(backing)

    @serves("amd_vmem_map")
    def _map(self, address: int, size: int, offset: int, handle: int) -> None:
        with self._memory.lock:
            _require(handle in self._handles and not self._overlapping(address, size))
            _require(any(start <= address <= start + room - size for start, room in self._reserved.items()))
            backing = self._handles[handle]
            _require(0 < size <= len(backing.data) - offset)
            if backing.region:
                raise UnsupportedError("of memory that is already mapped elsewhere")
            buffer = Buffer(backing.data[offset:][:size], address, unwritten=backing.is_new)
            backing.region, backing.is_new = self._device.allocate(f"mapped{next(self._numbers)}", buffer), False
            self._mapped[address] = backing

    @serves("amd_vmem_unmap")
    def _unmap(self, address: int, size: int) -> None:
        with self._memory.lock:
            for region in self._covering(address, size):
                self._memory.when_idle(partial(self._device.free, region))
                (backing := self._mapped.pop(region.address)).region = None
                self._drop_if_unused(backing)

    @serves("amd_vmem_set_access")
    def _set_access(self, address: int, size: int, grants: int, count: int) -> None:
        """The GPU can read and write whatever is mapped."""
        with self._memory.lock:
            self._covering(address, size)
        if any(self._process.unpack("I4xQ", grants + 16 * nth) != (_READ_WRITE, GPU) for nth in range(count)):
            raise UnsupportedError("other than reading and writing by the GPU")

    def _overlapping(self, address: int, size: int) -> list[Region]:
        regions = (each.region for each in self._mapped.values() if each.region)
        return [each for each in regions if address - each.size < each.address < address + size]

    def _covering(self, address: int, size: int) -> list[Region]:
        """They must fill the range exactly."""
        regions = self._overlapping(address, size)
        is_inside = all(address <= each.address <= address + size - each.size for each in regions)
        _require(is_inside and sum(each.size for each in regions) == size > 0)
        return regions

    def _drop_if_unused(self, backing: _Backing) -> None:
        if not (backing.is_held or backing.region):
            self._memory.available += len(backing.data)


def _require(is_valid: bool) -> None:
    if not is_valid:
        raise StatusError(Status.INVALID_ARGUMENT)
