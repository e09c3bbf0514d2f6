"""Gives each buffer, code object and argument block its guest address."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.elf import CodeObject
from difftest.errors import BadInputError
from difftest.machine.host_memory import address_of, round_up
from difftest.machine.start import Addresses, dispatch_packet
from difftest.state import records
from difftest.state.apertures import PRIVATE_APERTURE, SCRATCH_WINDOW, SHARED_APERTURE
from difftest.trace.header import Region
from difftest.workload.arguments import linked_bytes, pack_arguments
from difftest.workload.dtypes import dtype_name
from difftest.workload.model import Workload

# Regions lie far apart, so that no 32-bit offset from one lands in another, and a little above a multiple of 4 GiB,
# so that both halves of an address matter.
_FIRST_ADDRESS = 0x7F00_0010_0000
_SPACING = 1 << records.REGION_SPACING_BITS
_KERNARG_SLACK = 256  # kernels load their arguments in blocks, which may run past the last
_ALIGNMENT, _LEAST_ALIGNMENT = 256, 16
_PACKET_BYTES = 64
_QUEUE_BYTES = 256
_QUEUE_APERTURES = 0x40  # where code objects before v5 look for them


class Mapping(NamedTuple):
    address: int
    data: NDArray[np.uint8]
    writable: bool


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def straddling_regions(workload: Workload) -> list[Region]:
    """Places for the buffers that put a multiple of 4 GiB in the middle of each, so that a lost carry shows."""
    regions, boundary = [], _FIRST_ADDRESS >> 32 << 32
    for name, buffer in workload.buffers.items():
        size = buffer.data.nbytes
        boundary += round_up(size + _SPACING // 2, _SPACING)
        alignment = _ALIGNMENT if size >= 2 * _ALIGNMENT else _LEAST_ALIGNMENT
        if buffer.address is None:
            regions.append(Region(name, boundary - size // 2 // alignment * alignment, size, None, ()))
        boundary += size // _SPACING * _SPACING
    return regions


class AddressSpace:
    """`pinned` regions keep their addresses, by name. The names of those that are not buffers hold a space."""

    def __init__(self, workload: Workload, pinned: Sequence[Region]) -> None:
        self.regions: list[Region] = []
        self.kernargs: list[bytes] = []
        self.addresses: list[Addresses] = []
        self.load_addresses: dict[CodeObject, int] = {}
        self._mappings = [Mapping(0, np.empty(0, np.uint8), False)]
        self._pinned = {name: buffer.address for name, buffer in workload.buffers.items() if buffer.address is not None}
        self._pinned |= {region.name: region.address for region in pinned}
        taken = [(region.address, region.size) for region in pinned]
        taken += [
            (buffer.address, buffer.data.nbytes) for buffer in workload.buffers.values() if buffer.address is not None
        ]
        self._taken, self._next = taken, _FIRST_ADDRESS
        buffers = self._map_buffers(workload)
        for number, dispatch in enumerate(workload.dispatches):
            load_address = self._map_code(dispatch.kernel.code_object)
            self.kernargs.append(pack_arguments(dispatch, buffers))
            kernarg = self._map_bytes(f"arguments {number}", self.kernargs[-1], bytes(_KERNARG_SLACK))
            queue = bytearray(_QUEUE_BYTES)
            queue[_QUEUE_APERTURES : _QUEUE_APERTURES + 8] = (SHARED_APERTURE >> 32 | PRIVATE_APERTURE).to_bytes(
                8, "little"
            )
            packet = self._map_bytes(f"packet {number}", dispatch_packet(dispatch, load_address, kernarg), bytes(queue))
            has_room = self.regions[-1].size == _PACKET_BYTES + _QUEUE_BYTES
            queue_address = packet + _PACKET_BYTES if has_room else self._map_bytes(f"queue {number}", bytes(queue))
            self.addresses.append(Addresses(kernarg, packet, queue_address))
        self._check_overlaps()
        self._mappings.sort(key=lambda mapping: (mapping.address, len(mapping.data)))
        self.count = len(self._mappings)
        rows = [(start, address_of(data), len(data), len(data) * writable) for start, data, writable in self._mappings]
        self.table = np.array(rows, np.uint64)
        assert self.table.strides[0] == records.Region.record_size
        self.guesses = [address_of(self.table)] * records.REGION_GUESSES
        for index in np.argsort(self.table[:, 2]):  # where several compete, the largest wins
            place = (rows[index][0] >> records.REGION_SPACING_BITS) % records.REGION_GUESSES
            hides_next = index + 1 < len(rows) and rows[index][0] + rows[index][2] > rows[index + 1][0]  # with its tail
            if not hides_next:
                self.guesses[place] = address_of(self.table[index])

    def _map_buffers(self, workload: Workload) -> dict[str, int]:
        addresses = {}
        for name, buffer in workload.buffers.items():
            data = buffer.data
            if not data.flags.c_contiguous or data.dtype.hasobject:
                raise BadInputError(f"the buffer {name} must be a contiguous array of numbers")
            addresses[name] = self._place(name, data.nbytes, dtype_name(data.dtype), data.shape)
            self._mappings.append(Mapping(addresses[name], _bytes_of(data), data.flags.writeable))
        for buffer in workload.buffers.values():
            linked_bytes(buffer, addresses)
        return addresses

    def _map_code(self, code_object: CodeObject) -> int:
        if code_object not in self.load_addresses:
            size = code_object.image_size
            base = self.load_addresses[code_object] = self._place(f"code {len(self.load_addresses)}", size)
            self._mappings += [
                Mapping(base + each.address, each.data, each.writable) for each in code_object.segments(base)
            ]
        return self.load_addresses[code_object]

    def _map_bytes(self, name: str, data: bytes, tail: bytes = b"") -> int:
        """Runtimes pack these, so the tail yields to a pinned region. A load may still end in it."""
        start = self._pinned.get(name)
        rooms = [other - start for other in self._pinned.values() if start is not None and other > start]
        address = self._place(name, max(len(data), min([len(data) + len(tail), *rooms])))
        self._mappings.append(Mapping(address, np.frombuffer(data + tail, np.uint8), False))
        return address

    def _place(self, name: str, size: int, dtype: str | None = None, shape: tuple[int, ...] = ()) -> int:
        address = self._pinned.get(name)
        while address is None:
            candidate, self._next = self._next, self._next + round_up(size + _SPACING // 2, _SPACING)
            if not any(
                start < self._next and candidate - _SPACING // 2 < start + length for start, length in self._taken
            ):
                address = candidate
        if not 0 < address <= SCRATCH_WINDOW - size:
            raise BadInputError(f"{name} cannot lie at {address:#x}: guest memory is from 1 to {SCRATCH_WINDOW:#x}")
        self.regions.append(Region(name, address, size, dtype, shape))
        return address

    def _check_overlaps(self) -> None:
        for lower, upper in itertools.pairwise(sorted(self.regions, key=lambda region: region.address)):
            if lower.address + lower.size > upper.address:
                raise BadInputError(f"{lower.name} and {upper.name} overlap at {upper.address:#x}")

    def writable_data(self) -> list[NDArray[np.uint8]]:
        return [mapping.data for mapping in self._mappings if mapping.writable]

    def bytes_at(self, address: int, size: int) -> NDArray[np.uint8]:
        mapping = max((each for each in self._mappings if each.address <= address), key=lambda each: each.address)
        return mapping.data[address - mapping.address :][:size]
