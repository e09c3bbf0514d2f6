"""Gives each buffer, code object and argument block its guest address, and takes it back."""

import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject
from difftest.errors import BadInputError
from difftest.machine.host_memory import round_up, zeros
from difftest.machine.mappings import NO_BYTES, Leaves, Mapping, MappingTree
from difftest.machine.services.memory import services_of
from difftest.machine.start import QUEUE, Addresses, check_launch, dispatch_packet
from difftest.state.apertures import SCRATCH_WINDOW
from difftest.state.records import REGION_SPACING_BITS
from difftest.trace.header import Region
from difftest.workload.arguments import POINTER_BYTES, linked_bytes, pack_arguments
from difftest.workload.dtypes import dtype_name
from difftest.workload.model import Buffer, Dispatch, Workload
from difftest.workload.variables import DeviceVariable, bound_variables

# Regions lie far apart, so that no 32-bit offset from one lands in another, and a little above a multiple of 4 GiB,
# so that both halves of an address matter. There is room for only so many like that, and the rest lie closer.
_FIRST_ADDRESS = 0x7F00_0010_0000
_SPACING, LEAST_SPACING = 1 << REGION_SPACING_BITS, 1 << 22
_SPACED_REGIONS = 4096
_QUARANTINE = 256  # buffers like it that must be freed after one, before its address is used again
_KERNARG_SLACK = 256  # kernels load their arguments in blocks, which may run past the last
_ALIGNMENT, _LEAST_ALIGNMENT = 256, 16


@dataclass(eq=False, slots=True)
class Packet:
    """A dispatch that is ready to run."""

    dispatch: Dispatch
    number: int  # among those that are run together
    kernarg: bytes
    addresses: Addresses
    load_address: int
    blocks: Leaves  # mapped only while it runs
    services: dict[str, Mapping]  # likewise


def straddling_regions(workload: Workload) -> list[Region]:
    """Places for the buffers that put a multiple of 4 GiB in the middle of each, so that a lost carry shows."""
    regions, boundary = [], _FIRST_ADDRESS >> 32 << 32
    for name, buffer in workload.buffers.items():
        size = buffer.data.nbytes
        boundary += round_up(size + _SPACING // 2, _SPACING)
        alignment = _ALIGNMENT if size >= 2 * _ALIGNMENT else _LEAST_ALIGNMENT
        if buffer.address is None and not buffer.symbol:
            regions.append(Region(name, boundary - size // 2 // alignment * alignment, size, None, ()))
        boundary += size // _SPACING * _SPACING
    return regions


class AddressSpace:
    """It starts with what a workload needs. `pinned` regions keep their addresses, by name.

    The names of regions that are not buffers hold a space. A freed buffer stays as an empty mapping, for messages.
    """

    def __init__(self, workload: Workload, pinned: Sequence[Region] = (), first_address: int = _FIRST_ADDRESS) -> None:
        self.tree = MappingTree()
        self.buffer_addresses: dict[str, int] = {}
        self.buffers: dict[str, Mapping] = {}  # those that are allocated, and so no variables
        self.code: dict[CodeObject, list[Mapping]] = {}
        self.writable: dict[Mapping, None] = {}
        self.writable_bytes = 0
        self._regions: dict[Region, deque[int]] = {}  # each with the pool that its address goes back to
        self._pools: dict[tuple[int, int], deque[int]] = defaultdict(deque)  # by stride and quarantine
        buffers = workload.buffers.items()
        given = [Region(name, each.address, each.data.nbytes) for name, each in buffers if each.address is not None]
        self._pinned = {region.name: region.address for region in (*given, *pinned)}
        self._pinned_starts = sorted(self._pinned.values())
        self._ahead = sorted(((each.address, each.address + each.size) for each in (*given, *pinned)), reverse=True)
        self._next, self.lowest = first_address, min([first_address, *self._pinned_starts])
        self._crowded, self._loads = first_address + _SPACED_REGIONS * _SPACING, 0
        self._announce: Callable[[Mapping], None] = lambda _: None
        variables, self._variables = bound_variables(workload), dict[Region, Buffer]()
        for name, buffer in buffers:
            if name not in variables:
                self.allocate(name, buffer)
        for name, variable in variables.items():
            self._bind(name, workload.buffers[name], variable)
        for buffer in workload.buffers.values():
            linked_bytes(buffer, self.buffer_addresses)
        for region, buffer in self._variables.items():
            self.bytes_at(region.address, region.size)[:] = buffer.data.reshape(-1).view(np.uint8)
        self.packets = [self.prepare(dispatch, number) for number, dispatch in enumerate(workload.dispatches)]
        for code_object in self.code:
            self._link_managed_variables(code_object)
        for packet in self.packets if pinned else ():
            self.map_blocks(packet)  # so that an overlap shows before anything runs
            self.unmap_blocks(packet)

    @property
    def regions(self) -> list[Region]:
        """A variable comes before the code that it lies in."""
        return [*self._variables, *self._regions]

    def _bind(self, name: str, buffer: Buffer, variable: DeviceVariable) -> None:
        """Its bytes are copied in and out, because one load may reach from a variable into its neighbour."""
        address, data = self.load(variable.code_object) + variable.symbol.address, buffer.data
        mapping = self.tree.below(address)
        if mapping not in self.code[variable.code_object] or len(self.bytes_at(address, data.nbytes)) < data.nbytes:
            raise BadInputError(f"{variable.code_object.name}: the variable {name} lies outside the file's segments")
        mapping.own_bytes()
        self._variables[Region(name, address, data.nbytes, dtype_name(data.dtype), data.shape)] = buffer
        self.buffer_addresses[name] = address

    def _link_managed_variables(self, code_object: CodeObject) -> None:
        """Each stays where its initial value is, unless the code was recorded with it somewhere else."""
        base = self.load(code_object)
        for pointer, data in code_object.managed_variables:
            self.tree.below(base + pointer.address).own_bytes()
            if len(held := self.bytes_at(base + pointer.address, POINTER_BYTES)) == POINTER_BYTES and not held.any():
                held.view("<u8")[0] = base + data.address

    def read_variables(self) -> None:
        """Into their buffers."""
        for region, buffer in self._variables.items():
            buffer.data.reshape(-1).view(np.uint8)[:] = self.bytes_at(region.address, region.size)

    def announce_to(self, listener: Callable[[Mapping], None]) -> None:
        """It gets each writable mapping, now and to come."""
        self._announce = listener
        for mapping in self.writable:
            listener(mapping)

    def allocate(self, name: str, buffer: Buffer) -> Region:
        data = buffer.data
        if not data.flags.c_contiguous or data.dtype.hasobject:
            raise BadInputError(f"the buffer {name} must be a contiguous array of numbers")
        if name in self.buffer_addresses:
            raise BadInputError(f"there is already a buffer {name}")
        if buffer.address is not None and name not in self._pinned:
            self._make_room(name, buffer.address, data.nbytes)
        region = self._place(name, data.nbytes, _QUARANTINE, dtype_name(data.dtype), data.shape)
        mapping = Mapping(region, data, data.flags.writeable)
        mapping.record.unwritten, mapping.record.is_shared = buffer.unwritten, buffer.is_shared
        mapping.record.is_buffer = True
        self._map(mapping)
        self.buffer_addresses[name], self.buffers[name] = region.address, mapping
        return region

    def _make_room(self, name: str, address: int, size: int) -> None:
        """For a buffer whose address the host has chosen."""
        self._pinned[name], self.lowest = address, min(self.lowest, address)
        while (old := self.tree.below(address + size - 1).region).name.startswith("freed "):
            if old.address + old.size <= address:
                break
            del self._regions[self._unmap(old.address)]

    def free(self, region: Region, remember: bool = True) -> None:
        self._pinned.pop(region.name, None)
        del self.buffers[region.name]
        if not remember:
            del self._regions[self._unmap(region.address)], self.buffer_addresses[region.name]
            return
        freed = Region(f"freed {region.name}", region.address, region.size)
        self._unmap(region.address)
        self._map(marker := Mapping(freed, NO_BYTES))
        marker.record.forbidden = region.size
        self._regions[freed] = self._regions.pop(region)
        self._regions[freed].append(self.buffer_addresses.pop(region.name))

    def load(self, code_object: CodeObject) -> int:
        """Returns the guest address of its ELF address 0."""
        if code_object not in self.code:
            region, self._loads = self._place(f"code {self._loads}", code_object.image_size), self._loads + 1
            segments = code_object.segments(region.address)
            self.code[code_object] = [Mapping(region, each.data, each.writable, each.address) for each in segments]
            for mapping in self.code[code_object]:
                self._map(mapping)
        return self.code[code_object][0].region.address

    def unload(self, code_object: CodeObject) -> None:
        (region,) = {self._unmap(mapping.address) for mapping in self.code.pop(code_object)}
        self._regions.pop(region).append(region.address)

    def holds_constants(self, mapping: Mapping) -> bool:
        """Whether it is a segment of a code object, and not the one with the instructions."""
        start = mapping.address - mapping.region.address
        return any(
            mapping in segments and not start <= code.text_address < start + len(mapping.data)
            for code, segments in self.code.items()
        )

    def prepare(self, dispatch: Dispatch, number: int) -> Packet:
        check_launch(dispatch)
        load_address = self.load(dispatch.kernel.code_object)
        kernarg, services = pack_arguments(dispatch, self.buffer_addresses), {}
        for service, slot, size in services_of(dispatch, kernarg):
            region = self._place(f"{service} {number}", size)
            services[service] = Mapping(region, zeros(size), writable=True)
            kernarg = (
                kernarg[: slot.offset]
                + region.address.to_bytes(slot.size, "little")
                + kernarg[slot.offset + slot.size :]
            )
        arguments = self._block(f"arguments {number}", kernarg, bytes(_KERNARG_SLACK))
        contents = dispatch_packet(dispatch, load_address, arguments.address)
        packet = self._block(f"packet {number}", contents, QUEUE)
        queue = [self._block(f"queue {number}", QUEUE)] if packet.region.size < len(packet.data) else []
        addresses = arguments.address, packet.address, queue[0].address if queue else packet.address + len(contents)
        blocks = Leaves([arguments, packet, *queue])
        return Packet(dispatch, number, kernarg, Addresses(*addresses), load_address, blocks, services)

    def release(self, packet: Packet) -> None:
        for block in *packet.blocks.mappings, *packet.services.values():
            self._regions.pop(block.region).append(block.address)

    def map_blocks(self, packet: Packet) -> None:
        """All or none."""
        self.tree.graft(packet.blocks, self._check_room)
        if packet.services:
            with ExitStack() as undo:
                undo.callback(self.tree.prune, packet.blocks)
                for block in packet.services.values():
                    self._map(block)
                    undo.callback(self._unmap, block.address)
                undo.pop_all()

    def unmap_blocks(self, packet: Packet) -> None:
        self.tree.prune(packet.blocks)
        for block in packet.services.values():
            self._unmap(block.address)

    def bytes_at(self, address: int, size: int) -> NDArray[np.uint8]:
        mapping = self.tree.below(address)
        return mapping.data[address - mapping.address :][:size]

    def _block(self, name: str, data: bytes, tail: bytes = b"") -> Mapping:
        """Runtimes pack these, so the tail yields to a pinned region. A load may still end in it."""
        size = len(data) + len(tail)
        if start := self._pinned.get(name):
            index = bisect.bisect_right(self._pinned_starts, start)
            size = min([size, *(other - start for other in self._pinned_starts[index : index + 1])])
        return Mapping(self._place(name, max(size, len(data))), np.frombuffer(bytearray(data + tail), np.uint8))

    def _check_room(self, mapping: Mapping) -> None:
        new = mapping.region
        old = self.tree.below(new.address + new.size - 1).region
        if old is not new and old.address + old.size > new.address:
            lower, upper = sorted((old, new), key=lambda region: region.address)
            raise BadInputError(f"{lower.name} and {upper.name} overlap at {upper.address:#x}")

    def _map(self, mapping: Mapping) -> None:
        self._check_room(mapping)
        if mapping.record.writable:
            self._announce(mapping)
            self.writable[mapping] = None
            self.writable_bytes += mapping.record.writable
        self.tree.add(mapping)

    def _unmap(self, address: int) -> Region:
        mapping = self.tree.remove(address)
        self.writable.pop(mapping, None)
        self.writable_bytes -= mapping.record.writable
        return mapping.region

    def _place(
        self, name: str, size: int, quarantine: int = 0, dtype: str | None = None, shape: tuple[int, ...] = ()
    ) -> Region:
        address, pool = (self._pinned[name], deque[int]()) if name in self._pinned else self._vacancy(size, quarantine)
        if not 0 < address <= SCRATCH_WINDOW - size:
            raise BadInputError(f"{name} cannot lie at {address:#x}: guest memory is from 1 to {SCRATCH_WINDOW:#x}")
        region = Region(name, address, size, dtype, shape)
        self._regions[region] = pool
        return region

    def _vacancy(self, size: int, quarantine: int) -> tuple[int, deque[int]]:
        wide, narrow = round_up(size + _SPACING // 2, _SPACING), max(2 << size.bit_length(), LEAST_SPACING)
        for pool in self._pools[wide, quarantine], self._pools[narrow, quarantine]:
            if len(pool) > quarantine:
                if quarantine:
                    del self._regions[self._unmap(pool[0])]
                return pool.popleft(), pool
        while True:
            stride = wide if self._next < self._crowded else narrow
            address, self._next = self._next, self._next + stride
            while self._ahead and self._ahead[-1][1] <= address - min(stride, _SPACING) // 2:
                self._ahead.pop()
            if not self._ahead or self._ahead[-1][0] >= self._next:
                return address, self._pools[stride, quarantine]
