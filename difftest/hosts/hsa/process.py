"""A process of the program, as the server reaches it: its memory, and the thread whose call is being served."""

import ctypes
import errno
import os
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any, NewType, TypeVar

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.protocol import CALLS, REPLY, REQUEST, Reply, Status, StatusError
from difftest.machine.host_memory import address_of

Word = NewType("Word", int)  # an argument of 32 bits or less, whose register holds anything above them
Handler = TypeVar("Handler", bound=Callable[..., int | None])

LIBC = ctypes.CDLL(None, use_errno=True)
_PAGE = 4096
_MOST_VECTORS = 1024  # in one call
_Vector = ctypes.c_uint64 * 2
for _function in LIBC.process_vm_readv, LIBC.process_vm_writev:
    _function.restype = ctypes.c_ssize_t
    _function.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong


class GoneError(Exception):
    """The process has ended."""


class AnsweredError(Exception):
    """The call has had its last reply already."""


def serves(*names: str) -> Callable[[Handler], Handler]:
    """Marks the method that answers these calls. It returns a status, or None for success."""
    assert set(names) <= set(CALLS), names

    def mark(method: Handler) -> Handler:
        vars(method)["calls"] = names
        return method

    return mark


class Caller:
    """One thread. A callback may make calls of its own, which `serve` answers."""

    current = threading.local()

    def __init__(self, connection: socket.socket, serve: Callable[[str, list[int]], int]) -> None:
        self.connection, self._serve = connection, serve
        Caller.current.caller = self

    def answer_calls(self) -> int:
        """Until a callback's result comes."""
        while True:
            try:
                number, *arguments = REQUEST.unpack(self.connection.recv(REQUEST.size))
            except (OSError, struct.error) as error:
                raise GoneError from error
            if CALLS[number] == "result":
                return int(arguments[0])
            try:
                self.reply(Reply.RETURN, self._serve(CALLS[number], arguments))
            except AnsweredError:
                continue

    def reply(self, kind: Reply, *operands: int) -> None:
        try:
            self.connection.send(REPLY.pack(kind, *[*(each % 2**64 for each in operands), *[0] * 5][:5]))
        except OSError as error:
            raise GoneError from error


def call_back(function: int, *arguments: int) -> int:
    caller: Caller = Caller.current.caller
    caller.reply(Reply.CALL, function, *arguments)
    return caller.answer_calls() & 0xFFFF_FFFF


def iterate(function: int, handles: list[int], data: int) -> int:
    return next(filter(None, (call_back(function, handle, data) for handle in handles)), Status.SUCCESS)


def _aligned_with(data: NDArray[np.uint8], address: int) -> NDArray[np.uint8]:
    """On Zen 3 and 4, Linux copies slowly to a place just further into its page. malloc gives such places."""
    if len(data) < 16 * _PAGE or not 0 < (address - address_of(data)) % _PAGE < 32:
        return data
    room = np.empty(len(data) + _PAGE, np.uint8)
    copy = room[(address - address_of(room)) % _PAGE :][: len(data)]
    copy[:] = data
    return copy


class Process:
    def __init__(self, pid: int) -> None:
        self.pid, self.is_gone = pid, False  # after an exec, the same number is another program

    def read_into(self, data: NDArray[np.uint8], address: int) -> None:
        self._move(LIBC.process_vm_readv, data, address)

    def write(self, address: int, data: NDArray[np.uint8] | bytes) -> None:
        self._move(LIBC.process_vm_writev, _aligned_with(np.frombuffer(data, np.uint8), address), address)

    def write_some(self, address: int, data: NDArray[np.uint8], wanted: NDArray[np.bool_]) -> None:
        runs = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)
        runs[:, 1] -= runs[:, 0]
        for first in range(0, len(runs), _MOST_VECTORS):
            batch = runs[first : first + _MOST_VECTORS]
            ours, theirs = (batch + np.array([start, 0]) for start in (address_of(data), address))
            vectors = address_of(ours), len(batch), address_of(theirs), len(batch)
            if self._call(LIBC.process_vm_writev, *vectors) != batch[:, 1].sum():
                for start, size in batch.tolist():
                    self.write(address + start, data[start : start + size])

    def read(self, address: int, size: int) -> bytes:
        self.read_into(data := np.empty(size, np.uint8), address)
        return data.tobytes()

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.read(address, struct.calcsize("<" + layout)))

    def pack(self, layout: str, address: int, *values: object) -> None:
        self.write(address, struct.pack("<" + layout, *values))

    def text(self, address: int) -> str:
        data = b""
        while b"\0" not in data:
            data += self.read(address + len(data), _PAGE - (address + len(data)) % _PAGE)
        return data.partition(b"\0")[0].decode(errors="replace")

    def _move(self, function: Any, data: NDArray[np.uint8], address: int) -> None:
        done, local = 0, address_of(data)
        while done < len(data):
            ours, theirs = (_Vector(start + done, len(data) - done) for start in (local, address))
            done += self._call(function, ours, 1, theirs, 1)

    def _call(self, function: Any, *vectors: object) -> int:
        """Returns how many bytes it moved."""
        if not self.is_gone and (moved := int(function(self.pid, *vectors, 0))) > 0:
            return moved
        if self.is_gone or (code := ctypes.get_errno()) == errno.ESRCH:
            raise GoneError
        if code == errno.EFAULT:
            raise StatusError(Status.INVALID_ARGUMENT)
        raise UnsupportedError(f"difftest may not reach the program's memory: {os.strerror(code)}")
