"""The host memory that the program and the server share, with the signals in it."""

import ctypes
import mmap
import operator
import os
import struct
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from difftest.hosts.hsa.process import LIBC
from difftest.hosts.hsa.protocol import ARENA, ARENA_BYTES, FOR_DOORBELLS, FOR_OTHERS, SIGNAL_VALUE, Status, StatusError
from difftest.jit.control import finish
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64
from difftest.machine.address_space import LEAST_SPACING
from difftest.machine.host_memory import address_of, round_up

CONDITIONS = operator.eq, operator.ne, operator.lt, operator.ge  # hsa_signal_condition_t
SIGNAL_BYTES = 64
SIGNALS, SIGNALS_BYTES = ARENA + mmap.PAGESIZE, 1 << 26

_FUTEX, _WAKE, _WAIT_BITSET = 202, 1, 9
_QUARANTINE = 64  # blocks of a size that must be freed after one, before its address is used again


@cache
def _atomic_add() -> Callable[[int, object], int]:
    def body(word: Pointer, amount: Pointer) -> None:
        word.fetch_add(amount.load(U64))
        finish(0)

    return ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(native_function("atomic add", body))


class Arena:
    """Addresses are the program's."""

    def __init__(self, file: int) -> None:
        self._memory = mmap.mmap(file, ARENA_BYTES)
        os.close(file)
        self._bytes = np.frombuffer(self._memory, np.uint8)
        self._host, self._lock = address_of(self._bytes), threading.Lock()
        self._changes = self._bytes[:4].data.cast("I")
        self._next = round_up(SIGNALS + SIGNALS_BYTES, LEAST_SPACING) + LEAST_SPACING
        self._strides: dict[int, int] = {}
        self._vacant: dict[int, deque[int]] = defaultdict(deque)  # by stride

    def take(self, size: int) -> int:
        """Zeros, far from any other block."""
        stride = max(2 << size.bit_length(), LEAST_SPACING)
        with self._lock:
            if len(self._vacant[stride]) > (_QUARANTINE if stride < 1 << 30 else 0):
                address = self._vacant[stride].popleft()
            elif self._next + stride <= ARENA + ARENA_BYTES:
                address, self._next = self._next, self._next + stride
            else:
                raise StatusError(Status.OUT_OF_RESOURCES)
            self._strides[address] = stride
        return address

    def give_back(self, address: int) -> None:
        with self._lock:
            stride = self._strides.pop(address)
            self._memory.madvise(mmap.MADV_REMOVE, address - ARENA, stride)
            self._vacant[stride].append(address)

    def holds(self, address: int, size: int = 1) -> bool:
        return ARENA <= address <= ARENA + ARENA_BYTES - size

    def bytes_at(self, address: int, size: int) -> NDArray[np.uint8]:
        return self._bytes[self._offset(address, size) :][:size]

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack_from("<" + layout, self._memory, self._offset(address, struct.calcsize("<" + layout)))

    def pack(self, layout: str, address: int, *values: int | bytes) -> None:
        """`struct.pack_into` would clear the bytes first, which the program might see."""
        data = struct.pack("<" + layout, *values)
        offset = self._offset(address, len(data))
        self._memory[offset : offset + len(data)] = data

    def value_of(self, signal: int) -> int:
        return self.unpack("q", signal + SIGNAL_VALUE)[0]

    def add_to(self, signal: int, amount: int) -> None:
        _atomic_add()(self._host + self._offset(signal + SIGNAL_VALUE, 8), ctypes.byref(ctypes.c_int64(amount)))
        self.announce()

    @property
    def changes(self) -> int:
        """Read it before looking at signals, and then `wait` misses no announcement."""
        return self._changes[0]

    def announce(self) -> None:
        _atomic_add()(self._host, ctypes.byref(ctypes.c_int64(1)))
        LIBC.syscall(_FUTEX, ctypes.c_void_p(self._host), _WAKE, 2**31 - 1)

    def wait(self, changes: int, seconds: float, heeds_doorbells: bool = True) -> None:
        """A thread that woke for each dispatch would take the GIL from the one that runs them."""
        deadline = (ctypes.c_int64 * 2)(*divmod(time.monotonic_ns() + int(seconds * 1e9), 10**9))
        bitset, word = FOR_OTHERS | FOR_DOORBELLS * heeds_doorbells, ctypes.c_void_p(self._host)
        LIBC.syscall(_FUTEX, word, _WAIT_BITSET, ctypes.c_uint32(changes), deadline, None, bitset)

    def _offset(self, address: int, size: int) -> int:
        if not self.holds(address, size):
            raise StatusError(Status.INVALID_ARGUMENT)
        return address - ARENA
