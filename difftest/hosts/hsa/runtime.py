"""The runtime of one process: its device, the calls that it may make, and the thread that runs its kernels."""

import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator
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
from difftest.hosts.hsa.process import Caller, GoneError, Process, Word, call_back, serves
from difftest.hosts.hsa.protocol import Reply, Status, StatusError
from difftest.hosts.hsa.queues import HardwareQueue, KernelPacket, Queues
from difftest.hosts.hsa.signals import Signals
from difftest.isa.targets import Target
from difftest.machine.address_space import AddressSpace
from difftest.machine.device import Device
from difftest.machine.outcome import Finding
from difftest.machine.settings import Settings
from difftest.workload.model import Buffer, Dispatch, Structure, Workload, covering_workgroups

PATIENCE_SECONDS = 10.0  # with a kernel that only spins, for the host to let it go on

_FIRST_ADDRESS = 0x1000_0010_0000  # far below anything that Linux gives a process, so that pointers tell their side
_MEMORY_FAULT, _PAGE_NOT_PRESENT = 0, 1


class Supervisor(Protocol):
    """It runs the kernels of all the program's processes, and keeps the account."""

    def dispatch(self, device: Device, dispatch: Dispatch, is_the_programs: bool) -> Finding | None:
        """Returns the fault that stopped it, if one did."""

    def note_refused_call(self, call: str) -> None: ...

    def note_error(self, error: Exception) -> None:
        """The process is about to be aborted for it."""


class Runtime:
    def __init__(self, pid: int, file: int, target: Target, settings: Settings, supervisor: Supervisor) -> None:
        self._supervisor, self._process = supervisor, Process(pid)
        self._arena = arena = Arena(os.open(f"/proc/{pid}/fd/{file}", os.O_RDWR))
        space = AddressSpace(Workload("", {}, []), first_address=_FIRST_ADDRESS)
        self._device = device = Device(settings, space, awaits_host=self._await_host)
        device.allocate("signals", Buffer(arena.bytes_at(SIGNALS, SIGNALS_BYTES), SIGNALS, is_shared=True))
        self._signals, self._memory = Signals(self._process, arena), Memory(self._process, arena, device)
        self._executables = Executables(self._process, self._memory, device, target)
        self._queues = Queues(self._process, arena, self._signals, self._memory)
        agents = Agents(self._process, arena, self._memory, target)
        parts = self, agents, self._signals, self._memory, self._executables, self._queues
        self._calls = {name: call for part in parts for name, call in _calls_of(part)}
        self._fault_handlers: list[tuple[int, int]] = []
        self._is_over, self._is_in_kernel = False, False
        self._worker = threading.Thread(target=self._work, name=f"GPU of {pid}", daemon=True)
        self._worker.start()

    def serve(self, name: str, arguments: list[int]) -> int:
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

    def close(self) -> None:
        """A kernel that is still running is abandoned."""
        self._is_over = True
        self._device.cancel()
        self._arena.announce()
        self._worker.join()

    @serves("init", "shut_down")
    def _start_or_stop(self) -> None:
        """A runtime lasts as long as its process."""

    @serves("deliver_events")
    def _deliver_events(self) -> None:
        try:
            self._signals.deliver()
        finally:
            self.close()

    @serves("amd_register_system_event_handler")
    def _add_fault_handler(self, function: int, data: int) -> None:
        self._fault_handlers.append((function, data))

    def _work(self) -> None:
        try:
            while not self._is_over:
                self._queues.work(self._launch)
        except (GoneError, _FaultedError):
            pass
        except Exception as error:  # the program would otherwise wait for ever
            self._supervisor.note_error(error)
            self._signals.post(_abort)

    def _launch(self, queue: HardwareQueue, packet: KernelPacket) -> bool:
        if not (kernel := self._executables.kernel_at(packet.descriptor)):
            raise BadInputError(f"the program launches the kernel at {packet.descriptor:#x}, but none is loaded there")
        is_the_programs = not kernel.name.startswith(blits.PREFIX)
        with self._memory.lock:
            arguments = self._memory.read(packet.arguments, kernel.kernarg_size) if packet.arguments else b""
            if not is_the_programs and (blit := blits.shortcut(kernel, arguments, self._memory)):
                return blit()
            if self._is_in_kernel:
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
            with self._memory.for_kernel(arguments):
                fault = self._supervisor.dispatch(self._device, dispatch, is_the_programs)
            self._is_in_kernel = False
        if fault:
            self._signals.post(lambda: self._raise(fault, queue))
            raise _FaultedError
        return True

    def _await_host(self, seconds: float) -> bool:
        """The kernel has done nothing new for so long. Says whether to go on waiting."""
        self._memory.lock.release()
        try:
            self._queues.work(self._launch)
            time.sleep(0)
        finally:
            self._memory.lock.acquire()
        if seconds > PATIENCE_SECONDS and self._queues.pending() > 1:
            raise UnsupportedError("a kernel spins while other streams have work, but only one kernel runs at a time")
        return seconds <= PATIENCE_SECONDS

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
