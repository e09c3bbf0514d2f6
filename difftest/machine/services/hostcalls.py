"""The host's side of ROCm's hostcalls, by which HIP and Triton print.

A wave takes a packet from the free stack, fills in a slot for each lane, pushes it on the ready stack, and waits for
the host to clear its control word. A message takes several packets.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.machine.services.formatting import PackedValues, formatted
from difftest.machine.services.memory import FIRST_HEADER, PACKET_HEADER, PAYLOAD_BYTES, SLOT_BYTES

# Where the headers, the payloads and the doorbell are; the free stack, the ready stack, and the mask of an index.
_BUFFER = struct.Struct("<6Q")
READY_STACK = 32
_DOORBELL = 64  # a signal with no mailbox, so the wave sends no interrupt
_CONTROL = 20  # in a packet's header
_PRINTF, _DEVICE_MEMORY = 2, 3
_BEGINS, _ENDS, _LENGTH_SHIFT, _ID_SHIFT = 1, 2, 5, 8  # in the first word of a slot
_ASSERTION = b"assertion"  # HIP and Triton both say so
_MOST_OPEN_BYTES = 256 << 20

Writer = Callable[[int, bytes], None]  # at an offset
NO_HEAP = "`malloc` and `new` in a kernel need HIP's runtime; run the program under `difftest app`"


class Message(NamedTuple):
    lane: int
    text: bytes
    is_assertion: bool


class HostcallBuffer:
    def __init__(self, data: NDArray[np.uint8], address: int, packets: int, write: Writer) -> None:
        """`packets` is a power of two."""
        self._data, self._mask, self._write = data.data, packets - 1, write
        self._payloads = FIRST_HEADER + packets * PACKET_HEADER.size
        self._open: dict[int, bytearray] = {}
        self._begun = self._open_bytes = 0
        # The bits above an index count its uses. They start from 1, because 0 ends a stack.
        addresses = address + FIRST_HEADER, address + self._payloads, address + _DOORBELL
        write(0, _BUFFER.pack(*addresses, packets + self._mask, 0, self._mask))
        following = 0, *range(packets, packets + self._mask)
        write(FIRST_HEADER, b"".join(PACKET_HEADER.pack(each, 0, 0, 0) for each in following))

    def serve(self) -> Iterator[Message]:
        """Answers the packets that are ready. All of the buffer is the kernel's to spoil."""
        pointer, write = _BUFFER.unpack_from(self._data)[4], self._write
        write(READY_STACK, bytes(8))
        for _ in range(self._mask + 1):
            if not pointer:
                break
            index = pointer & self._mask
            header = FIRST_HEADER + index * PACKET_HEADER.size
            pointer, lanes, service, _ = PACKET_HEADER.unpack_from(self._data, header)
            if service != _PRINTF:
                raise UnsupportedError(NO_HEAP if service == _DEVICE_MEMORY else f"hostcall {service} is not supported")
            start = self._payloads + index * PAYLOAD_BYTES
            for lane in (lane for lane in range(lanes.bit_length()) if lanes >> lane & 1):
                slot = start + lane * SLOT_BYTES
                answer, message = self._take(lane, bytes(self._data[slot : slot + SLOT_BYTES]))
                write(slot, answer.to_bytes(8, "little"))
                yield from [message] if message else ()
            write(header + _CONTROL, bytes(4))

    def _take(self, lane: int, slot: bytes) -> tuple[int, Message | None]:
        """Returns the answer: the word that goes on with the message, or at its end what `printf` returns."""
        word = int.from_bytes(slot[:8], "little")
        if word & _BEGINS:
            self._begun += 1
            self._open[self._begun], word = bytearray(), word & 0xFF & ~_BEGINS | self._begun << _ID_SHIFT
        if (held := self._open.get(word >> _ID_SHIFT)) is None:
            raise UnsupportedError("a hostcall goes on with a message that was never begun")
        held += (piece := slot[8:][: 8 * (word >> _LENGTH_SHIFT & 7)])
        self._open_bytes += len(piece) + SLOT_BYTES * (slot[0] & _BEGINS)
        if self._open_bytes > _MOST_OPEN_BYTES:
            raise UnsupportedError(f"unfinished printf messages are past the limit of {_MOST_OPEN_BYTES >> 20} MiB")
        if not word & _ENDS:
            return word, None
        self._open_bytes -= len(self._open.pop(word >> _ID_SHIFT)) + SLOT_BYTES
        values = PackedValues(bytes(held[8:]) + b"\0" * (0 not in held[8:]))
        text, is_for_stderr = formatted(values.string(), values), any(held[:8])
        return len(text), Message(lane, text, is_for_stderr and _ASSERTION in text)
