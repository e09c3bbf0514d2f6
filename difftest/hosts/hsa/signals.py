"""Signals, and the handlers that a program hangs on them."""

import select
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from difftest.hosts.hsa.arena import CONDITIONS, SIGNAL_BYTES, SIGNALS, SIGNALS_BYTES, Arena
from difftest.hosts.hsa.process import Caller, GoneError, Process, Word, call_back, serves
from difftest.hosts.hsa.protocol import SIGNAL_VALUE, Status, StatusError

_USER = 1  # a kind of signal
_TIMES = 32  # the offset of a start and an end
_NAP_SECONDS = 0.02
_HANDLER_SECONDS = 1.0  # one that takes longer may be waiting for another thread


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


class _Watch(NamedTuple):
    signal: int
    condition: int
    value: int
    handler: int
    data: int


class Signals:
    def __init__(self, process: Process, arena: Arena) -> None:
        self._process, self._arena = process, arena
        self._unused, self._vacant = iter(range(SIGNALS, SIGNALS + SIGNALS_BYTES, SIGNAL_BYTES)), list[int]()
        self._live: set[int] = set()
        self._watches, self._new_watches = list[_Watch](), deque[_Watch]()
        self._waiting: deque[threading.Event] = deque()
        self._event_thread: threading.Thread | None = None
        self._is_overdue = False
        self._events: deque[Callable[[], object]] = deque()

    def new(self, value: int, queue: int = 0) -> int:
        """With a queue, it is the doorbell of that."""
        try:
            signal = self._vacant.pop()
        except IndexError:
            if not (signal := next(self._unused, 0)):
                raise StatusError(Status.OUT_OF_RESOURCES) from None
        self._arena.pack("qQ32xQ8x", signal, _USER, value, queue)
        self._live.add(signal)
        return signal

    def checked(self, signal: int) -> int:
        if signal not in self._live:
            raise StatusError(Status.INVALID_SIGNAL)
        return signal

    def complete(self, signal: int, started: int) -> None:
        if signal:
            self._arena.pack("2Q", signal + _TIMES, started, time.monotonic_ns())
            self._arena.add_to(signal, -1)

    def post(self, event: Callable[[], object]) -> None:
        """It runs where it can call the program back."""
        self._events.append(event)
        self._arena.announce()

    @serves("signal_create")
    def _create(self, value: int, _consumers: Word, _agents: int, out: int) -> None:
        self._process.pack("Q", out, self.new(value))

    @serves("amd_signal_create")
    def _create_with_attributes(self, value: int, _consumers: Word, _agents: int, _attributes: int, out: int) -> None:
        self._process.pack("Q", out, self.new(value))

    @serves("signal_destroy")
    def destroy(self, signal: int) -> None:
        self._live.remove(self.checked(signal))
        self._vacant.append(signal)

    @serves("amd_signal_value_pointer")
    def _value_pointer(self, signal: int, out: int) -> None:
        self._process.pack("Q", out, self.checked(signal) + SIGNAL_VALUE)

    @serves("amd_profiling_get_dispatch_time")
    def _dispatch_time(self, _agent: int, signal: int, out: int) -> None:
        self._copy_time(signal, out)

    @serves("amd_profiling_get_async_copy_time")
    def _copy_time(self, signal: int, out: int) -> None:
        self._process.write(out, self._arena.bytes_at(self.checked(signal) + _TIMES, 16))

    @serves("amd_profiling_convert_tick_to_system_domain")
    def _convert_tick(self, _agent: int, tick: int, out: int) -> None:
        self._process.pack("Q", out, tick)

    @serves("amd_signal_async_handler")
    def _watch(self, signal: int, condition: Word, value: int, handler: int, data: int) -> None:
        if condition >= len(CONDITIONS) or not handler:
            raise StatusError(Status.INVALID_ARGUMENT)
        self._new_watches.append(_Watch(self.checked(signal), condition, signed(value), handler, data))
        self._arena.announce()

    @serves("amd_async_function")
    def _call_soon(self, function: int, data: int) -> None:
        self.post(lambda: call_back(function, data))

    def await_handlers(self) -> None:
        """Until those that are due have run."""
        is_idle = not (self._new_watches or self._watches)
        if not (is_idle or self._is_overdue or threading.current_thread() is self._event_thread):
            self._waiting.append(have_run := threading.Event())
            self._arena.announce()
            self._is_overdue = not have_run.wait(_HANDLER_SECONDS)

    def deliver(self) -> None:
        """For as long as the process lives."""
        self._event_thread = threading.current_thread()
        hang_up = select.poll()
        hang_up.register(Caller.current.caller.connection, select.POLLHUP)
        while not hang_up.poll(0):
            changes = self._arena.changes
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            while self._events:
                self._events.popleft()()
            while self._new_watches:
                self._watches.append(self._new_watches[0])  # first, so that it is always in one of the two
                self._new_watches.popleft()
            self._watches = [watch for watch in self._watches if self._stays(watch)]
            self._is_overdue = False
            for have_run in waiting:
                have_run.set()
            self._arena.wait(changes, _NAP_SECONDS, heeds_doorbells=False)
        raise GoneError

    def _stays(self, watch: _Watch) -> bool:
        value = self._arena.value_of(watch.signal)
        return not CONDITIONS[watch.condition](value, watch.value) or bool(
            call_back(watch.handler, value, watch.data) & 1
        )
