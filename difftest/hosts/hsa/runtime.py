"""The runtime of one process: its device, the calls that it may make, and the thread that runs its kernels."""

import inspect
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.hosts.hsa import blits
from difftest.hosts.hsa.agents import Agents
from difftest.hosts.hsa.arena import SIGNALS, SIGNALS_BYTES, Arena
from difftest.hosts.hsa.executables import Executables
from difftest.hosts.hsa.memory import GPU, Memory
from difftest.hosts.hsa.patience import Patience
from difftest.hosts.hsa.process import Caller, GoneError, Process, Word, call_back, serves
from difftest.hosts.hsa.protocol import Reply, Status, StatusError
from difftest.hosts.hsa.queues import HardwareQueue, KernelPacket, Queues
from difftest.hosts.hsa.signals import Signals
from difftest.hosts.hsa.virtual_memory import VirtualMemory
from difftest.hosts.parts import product_of
from difftest.isa.targets import Target
from difftest.machine.address_space import AddressSpace
from difftest.machine.device import Device
from difftest.machine.outcome import Finding, Run
from difftest.machine.settings import Settings
from difftest.workload.model import Buffer, Dispatch, Structure, Workload, covering_workgroups

# Far below anything that Linux gives a process, so that pointers tell their side. `malloc` wants 2 MiB alignment.
_FIRST_ADDRESS = 0x1000_0020_0000
_IDLE_SECONDS, _BLOCKED_SECONDS = 0.05, 0.001  # the program may store to a signal without saying so
_AFTERLIFE_SECONDS = 2.0  # for the kernels that a process has left behind
# HIP tears down what a running handler still uses. On hardware the handler wins that race, as its calls are quick.
_WAIT_FOR_HANDLERS = {"signal_destroy", "queue_destroy", "executable_destroy", "amd_memory_pool_free", "shut_down"}
_MEMORY_FAULT, _PAGE_NOT_PRESENT = 0, 1


class Supervisor(Protocol):
    """It runs the kernels of all the program's processes, and keeps the account."""

    copies_memory: bool  # all that a dispatch may reach, before that runs

    def dispatch(self, device: Device, dispatch: Dispatch, is_the_programs: bool) -> Run: ...

    def note_refused_call(self, call: str) -> None: ...

    def note_unfinished(self, dispatches: int) -> None: ...

    def note_error(self, error: Exception) -> None:
        """The process is about to be aborted for it."""


class Runtime:
    def __init__(self, pid: int, file: int, target: Target, settings: Settings, supervisor: Supervisor) -> None:
        self._supervisor, self._process = supervisor, Process(pid)
        self._patience, product = Patience(pid), product_of(target)
        self.resident_waves = product.compute_units * product.waves
        self._arena = arena = Arena(os.open(f"/proc/{pid}/fd/{file}", os.O_RDWR))
        space = AddressSpace(Workload("", {}, []), first_address=_FIRST_ADDRESS)
        self._device = device = Device(settings, space, host=self)
        device.allocate("signals", Buffer(arena.bytes_at(SIGNALS, SIGNALS_BYTES), SIGNALS, is_shared=True))
        self._signals, self._memory = Signals(self._process, arena), Memory(self._process, arena, device)
        self._executables = Executables(self._process, self._memory, device, target)
        self._queues = Queues(self._process, arena, self._signals, self._memory)
        agents = Agents(self._process, arena, self._memory, target)
        memories = self._memory, self._memory.pins, VirtualMemory(self._process, self._memory, device)
        parts = self, agents, self._signals, *memories, self._executables, self._queues
        self._calls = {name: call for part in parts for name, call in _calls_of(part)}
        self._fault_handlers: list[tuple[int, int]] = []
        self._is_over = self._is_in_kernel = self._holds_up_kernel = False
        self._worker = threading.Thread(target=self._work, name=f"GPU of {pid}", daemon=True)
        self._worker.start()

    def serve(self, name: str, arguments: list[int]) -> int:
        self._patience.note_activity()
        if name in _WAIT_FOR_HANDLERS:
            self._signals.await_handlers()
        try:
            if name not in self._calls:
                raise UnsupportedError("")
            return self._calls[name](arguments) or Status.SUCCESS
        except StatusError as error:
            return error.status
        except BadInputError:
            return Status.INVALID_ARGUMENT
        except UnsupportedError as error:
            self._supervisor.note_refused_call(f"hsa_{name}" + f" ({error})" * bool(str(error)))
            return Status.NOT_SUPPORTED

    def close(self, finishes_work: bool) -> None:
        """A kernel that is then still running is abandoned."""
        self._process.is_gone, deadline = True, time.monotonic() + _AFTERLIFE_SECONDS * finishes_work
        while time.monotonic() < deadline and self._worker.is_alive() and any(self._unfinished()):
            time.sleep(_BLOCKED_SECONDS)
        self._is_over = True
        self._device.cancel()
        self._arena.announce()
        self._worker.join()

    def take_turn(self, stalled_seconds: float) -> bool:
        self._holds_up_kernel = False
        with self._memory.for_host():
            self._arena.announce()  # a host call has rung its bell
            if self._work_or_wait(_BLOCKED_SECONDS * bool(stalled_seconds)):
                self._patience.note_activity()
        is_hopeful = not stalled_seconds or self._patience.lasts(stalled_seconds)
        if self._holds_up_kernel and not is_hopeful:
            raise UnsupportedError("a kernel spins while another stream has one, but only one kernel runs at a time")
        return is_hopeful

    def provide(self, addresses: Iterable[int]) -> bool:
        return self._memory.pins.provide(addresses)

    @serves("init", "shut_down")
    def _start_or_stop(self) -> None:
        """A runtime lasts as long as its process."""

    @serves("deliver_events")
    def _deliver_events(self) -> None:
        try:
            self._signals.deliver()
        finally:
            self.close(finishes_work=True)

    @serves("amd_register_system_event_handler")
    def _add_fault_handler(self, function: int, data: int) -> None:
        self._fault_handlers.append((function, data))

    def _work(self) -> None:
        try:
            with suppress(GoneError):
                while not self._is_over:
                    self._work_or_wait(_IDLE_SECONDS)
            self._supervisor.note_unfinished(sum(self._unfinished()))
        except _FaultedError:
            pass
        except Exception as error:  # the program would otherwise wait for ever
            is_lost = isinstance(error, StatusError)
            self._supervisor.note_error(BadInputError("queued work uses memory that is gone") if is_lost else error)
            self._signals.post(_abort)

    def _work_or_wait(self, seconds: float) -> bool:
        changes = self._arena.changes
        if self._queues.work(self._launch):
            return True
        is_blocked = any(True for _ in self._queues.pending())
        self._arena.wait(changes, min(seconds, _BLOCKED_SECONDS) if is_blocked else seconds)
        return False

    def _unfinished(self) -> Iterator[bool]:
        """For each queued kernel, whether it is the program's."""
        for packet in filter(None, self._queues.pending()):
            kernel = self._executables.kernel_at(packet.descriptor)
            yield not (kernel and kernel.name.startswith(blits.PREFIX))

    def _launch(self, queue: HardwareQueue, packet: KernelPacket) -> bool:
        if not (kernel := self._executables.kernel_at(packet.descriptor)):
            raise BadInputError(f"the program launches the kernel at {packet.descriptor:#x}, but none is loaded there")
        is_the_programs = not kernel.name.startswith(blits.PREFIX)
        with self._memory.lock:
            arguments = self._memory.read(packet.arguments, kernel.kernarg_size) if packet.arguments else b""
            if not is_the_programs and (blit := blits.shortcut(kernel, arguments, self._memory)):
                return blit()
            if self._is_in_kernel:
                self._holds_up_kernel = True
                return False
            if not all(packet.work_items):
                return True
            dispatch = Dispatch(
                kernel if is_the_programs else _unbounded(kernel),
                covering_workgroups(packet.work_items, packet.workgroup_size),
                packet.workgroup_size,
                [Structure([arguments], whole_segment=True)],
                max(packet.lds - kernel.descriptor.group_segment_size, 0),
                work_items=packet.work_items,
                scratch=packet.scratch if kernel.descriptor.uses_dynamic_stack else None,
            )
            self._is_in_kernel = True
            self._memory.start_kernel(self._supervisor.copies_memory)
            try:
                faults = self._supervisor.dispatch(self._device, dispatch, is_the_programs).findings
            finally:
                self._memory.end_kernel()
            self._is_in_kernel = False
        if faults:
            self._signals.post(lambda: self._raise(faults[0], queue))
            raise _FaultedError
        return not self._device.is_cancelled

    def _raise(self, fault: Finding, queue: HardwareQueue) -> None:
        """As ROCr does: a memory fault goes to the system's handlers, and any other to the queue's."""
        if fault.kind != "out-of-bounds" and queue.on_error:
            call_back(queue.on_error, Status.EXCEPTION, queue.address, queue.data)
            return
        event, address = self._arena.take(64), next(iter(fault.addresses), 0)
        self._arena.pack("I4x2QI", event, _MEMORY_FAULT, GPU, address, _PAGE_NOT_PRESENT)
        statuses = [call_back(function, event, data) for function, data in self._fault_handlers]
        if Status.SUCCESS not in statuses:
            _abort()


class _FaultedError(Exception):
    """No queue goes on after a fault."""


@lru_cache(maxsize=64)
def _unbounded(kernel: Kernel) -> Kernel:
    """HIP launches its own kernels with larger workgroups than they declare."""
    return replace(kernel, largest_workgroup=None)


def _abort() -> None:
    Caller.current.caller.reply(Reply.ABORT)


def _calls_of(part: object) -> Iterator[tuple[str, Callable[[list[int]], int | None]]]:
    for _, method in inspect.getmembers(part, inspect.ismethod):
        masks = [2**32 - 1 if each.annotation is Word else -1 for each in inspect.signature(method).parameters.values()]
        for name in getattr(method, "calls", ()):
            yield name, partial(_call, method, masks)


def _call(method: Callable[..., int | None], masks: list[int], arguments: list[int]) -> int | None:
    return method(*map(int.__and__, masks, arguments))
