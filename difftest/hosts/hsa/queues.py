"""Queues of AQL packets, and asynchronous copies. One thread does the work of all, a packet at a time."""

import itertools
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.agents import LARGEST_QUEUE
from difftest.hosts.hsa.arena import CONDITIONS, Arena
from difftest.hosts.hsa.memory import Memory
from difftest.hosts.hsa.process import Process, Word, serves
from difftest.hosts.hsa.protocol import QUEUE_READ_INDEX, QUEUE_WRITE_INDEX, Status, StatusError
from difftest.hosts.hsa.signals import Signals

_PACKET_BYTES = 64
_RING = 4096  # bytes from a queue's record to its packets
_VENDOR, _INVALID, _KERNEL, _BARRIER_AND, _BARRIER_OR = 0, 1, 2, 3, 5
_READ, _WRITE = QUEUE_READ_INDEX // 8, QUEUE_WRITE_INDEX // 8  # among a queue's words
_KERNEL_FIELDS, _COMPLETION = struct.Struct("<4x3H2x5I2Q"), struct.Struct("<56xQ")
_BARRIER_VALUE = 2  # a vendor's packet


class KernelPacket(NamedTuple):
    workgroup_size: tuple[int, int, int]
    work_items: tuple[int, int, int]
    scratch: int
    lds: int
    descriptor: int
    arguments: int


def _kernel_packet(packet: bytes) -> KernelPacket:
    a, b, c, x, y, z, scratch, lds, descriptor, arguments = _KERNEL_FIELDS.unpack_from(packet)
    return KernelPacket((a, b, c), (x, y, z), scratch, lds, descriptor, arguments)


class HardwareQueue:
    def __init__(self, arena: Arena, address: int, size: int, doorbell: int, on_error: int, data: int) -> None:
        self.address, self.size, self.doorbell, self.is_running = address, size, doorbell, False
        self.on_error, self.data = on_error, data  # the program's callback, and its data
        self.ring = arena.bytes_at(address + _RING, size * _PACKET_BYTES).data
        self.headers, self.words = self.ring.cast("H"), arena.bytes_at(address, _RING).data.cast("Q")

    def place_of(self, index: int) -> int:
        """In the ring."""
        return index % self.size * _PACKET_BYTES


class _Copy(NamedTuple):
    pieces: list[tuple[int, int, int]]  # each a destination, a source and a size
    after: tuple[int, ...]  # signals
    completion: int


class Queues:
    def __init__(self, process: Process, arena: Arena, signals: Signals, memory: Memory) -> None:
        self._process, self._arena, self._signals, self._memory = process, arena, signals, memory
        self._queues: dict[int, HardwareQueue] = {}
        self._destroyed: deque[HardwareQueue] = deque()
        self._copies: deque[_Copy] = deque()
        self._ids = itertools.count()

    @serves("queue_create")
    def _create(
        self, _agent: int, size: Word, kind: Word, on_error: int, data: int, _a: Word, _b: Word, out: int
    ) -> None:
        if size.bit_count() != 1 or size > LARGEST_QUEUE:
            raise StatusError(Status.INVALID_ARGUMENT)
        address = self._arena.take(_RING + size * _PACKET_BYTES)
        queue = HardwareQueue(self._arena, address, size, self._signals.new(0, address), on_error, data)
        self._arena.pack("2I2QI4xQ", address, kind, 1, address + _RING, queue.doorbell, size, next(self._ids))
        self._arena.bytes_at(address + _RING, size * _PACKET_BYTES)[::_PACKET_BYTES] = _INVALID
        self._queues[address] = queue
        self._process.pack("Q", out, address)

    @serves("queue_destroy")
    def _destroy(self, address: int) -> None:
        if address not in self._queues:
            raise StatusError(Status.INVALID_QUEUE)
        self._destroyed.append(self._queues.pop(address))

    @serves("amd_memory_async_copy", "amd_memory_async_copy_on_engine")
    def _copy(
        self, to: int, _a: int, source: int, _b: int, size: int, count: Word, after: int, completion: int
    ) -> None:
        self._enqueue([(to, source, size)], count, after, completion)

    @serves("amd_memory_async_copy_rect")
    def _copy_box(
        self, to: int, at: int, source: int, start: int, box: int, _a: int, _b: Word, count: Word, after: int, done: int
    ) -> None:
        unpack = self._process.unpack
        width, height, depth = unpack("3I", box)

        def rows(pitched: int, corner: int) -> list[int]:
            (base, pitch, plane), (x, y, z) = unpack("3Q", pitched), unpack("3I", corner)
            return [
                base + x + (y + row) * pitch + (z + layer) * plane for layer in range(depth) for row in range(height)
            ]

        pairs = zip(rows(to, at), rows(source, start), strict=True)
        self._enqueue([(destination, origin, width) for destination, origin in pairs], count, after, done)

    def _enqueue(self, pieces: list[tuple[int, int, int]], count: int, after: int, completion: int) -> None:
        with self._memory.lock:
            pieces = [part for piece in pieces for part in self._memory.split(*piece)]
            if not all(self._memory.is_reachable(at, size) for *ends, size in pieces if size for at in ends):
                raise StatusError(Status.INVALID_ARGUMENT)
        signals = tuple(map(self._signals.checked, self._process.unpack(f"{count}Q", after) if count else ()))
        self._copies.append(_Copy(pieces, signals, self._signals.checked(completion)))
        self._arena.announce()

    def work(self, launch: Callable[[HardwareQueue, KernelPacket], bool]) -> bool:
        """Says whether anything could be done now. `launch` says whether the packet is done with."""
        has_progressed = False
        while self._destroyed and not self._destroyed[0].is_running:
            queue = self._destroyed.popleft()
            self._signals.destroy(queue.doorbell)
            self._arena.give_back(queue.address)
        for _ in range(len(self._copies)):
            copy, started = self._copies.popleft(), time.monotonic_ns()
            if any(map(self._arena.value_of, copy.after)):
                self._copies.append(copy)
                continue
            for piece in copy.pieces:
                self._memory.copy(*piece)
            self._signals.complete(copy.completion, started)
            has_progressed = True
        for queue in list(self._queues.values()):
            if queue.words[_READ] < queue.words[_WRITE] and not queue.is_running:
                has_progressed |= self._advance(queue, launch)
        return has_progressed

    def pending(self) -> Iterator[KernelPacket | None]:
        """The packets that are not done with. Any other than a kernel's is None."""
        for queue in list(self._queues.values()):
            read, write = queue.words[_READ], queue.words[_WRITE]
            for index in range(read, min(write, read + queue.size)):
                packet = queue.ring[queue.place_of(index) :][:_PACKET_BYTES].tobytes()
                yield _kernel_packet(packet) if packet[0] == _KERNEL else None

    def _advance(self, queue: HardwareQueue, launch: Callable[[HardwareQueue, KernelPacket], bool]) -> bool:
        arena, started, index = self._arena, time.monotonic_ns(), queue.words[_READ]
        place = queue.place_of(index)
        if (kind := queue.ring[place]) == _INVALID:  # the program writes the header last
            return False
        packet = queue.ring[place : place + _PACKET_BYTES].tobytes()
        if kind == _KERNEL:
            queue.is_running = True
            is_done = launch(queue, _kernel_packet(packet))
            queue.is_running = False
        elif kind in (_BARRIER_AND, _BARRIER_OR):
            zeros = [not arena.value_of(signal) for signal in struct.unpack_from("<8x5Q", packet) if signal]
            is_done = all(zeros) if kind == _BARRIER_AND else any(zeros) or not zeros
        elif (kind, packet[2]) == (_VENDOR, _BARRIER_VALUE):
            signal, value, mask, condition = struct.unpack_from("<8xQ2qI", packet)
            is_done = not signal or CONDITIONS[condition % len(CONDITIONS)](arena.value_of(signal) & mask, value)
        else:
            raise UnsupportedError(f"an AQL packet of type {kind} (format {packet[2]}) is not supported")
        if is_done:
            queue.headers[place // 2] = _INVALID
            queue.words[_READ] = index + 1
            self._signals.complete(_COMPLETION.unpack(packet)[0], started)
        return is_done
