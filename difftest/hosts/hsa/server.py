"""Starts a program on the stand-in runtime, and serves each of its processes until it ends."""

import gc
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from difftest.errors import BadInputError, UnsupportedError
from difftest.hosts.hsa.library import runtime_library
from difftest.hosts.hsa.process import LIBC, Caller, GoneError
from difftest.hosts.hsa.protocol import SOCKET_VARIABLE, Reply, Status
from difftest.hosts.hsa.runtime import Runtime, Supervisor
from difftest.isa.targets import Target
from difftest.machine.pool import pool
from difftest.machine.settings import Settings

_SET_PARENT_DEATH_SIGNAL = 1
_GRACE_SECONDS, _SIGNAL_SECONDS = 1.0, 0.1
_DEFAULTS = {
    "DEBUG_HIP_MEM_POOL_VMHEAP": "0",  # hipMallocAsync then asks for each block, and not for one large heap
    "GPU_PINNED_XFER_SIZE": "1024",  # MiB; HIP then hands over a large copy whole, which keeps the threads busy
}
_SWITCH_SECONDS = 0.0002  # a call must not wait long for the GIL while a kernel is being translated


class Server:
    def __init__(self, target: Target, settings: Settings, supervisor: Supervisor) -> None:
        self._target, self._settings, self._supervisor = target, settings, supervisor
        self._runtimes: dict[int, Runtime] = {}  # by process
        self._forgetting = threading.Lock()
        self._connections: set[socket.socket] = set()

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """Returns its exit status, or minus the signal that ended it."""
        if sys.platform != "linux" or os.uname().machine != "x86_64":
            raise UnsupportedError("programs can only be run on x86-64 Linux")
        with ExitStack() as stack:
            # Neither has a name in the file system, so nothing is left behind.
            library = stack.enter_context(os.fdopen(os.memfd_create("libhsa-runtime64.so.1"), "wb", buffering=0))
            library.write(runtime_library())
            listener, name = (
                stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)),
                secrets.token_hex(),
            )
            listener.bind(f"\0{name}".ljust(108, "\0"))
            listener.listen()
            preloaded = f"{environment.get('LD_PRELOAD', '')} /proc/{os.getpid()}/fd/{library.fileno()}".strip()
            program = stack.enter_context(
                _started(command, {**_DEFAULTS, **environment, SOCKET_VARIABLE: name, "LD_PRELOAD": preloaded})
            )
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_SECONDS)
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
            stack.push(lambda error, *_: self._hang_up(listener, is_interrupted=bool(error)))
            # Another thread may take a signal. Python then handles it only when this one next wakes.
            ending = pool().submit(program.wait)
            while not wait([ending], _SIGNAL_SECONDS).done:
                pass
            return ending.result()

    def _hang_up(self, listener: socket.socket, is_interrupted: bool) -> None:
        """Any process that still uses the GPU then ends itself."""
        for each in listener, *list(self._connections):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for runtime in list(self._runtimes.values()):
            runtime.close(finishes_work=not is_interrupted)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                pid, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if user == os.geteuid():
                    self._connections.add(connection)
                    threading.Thread(target=self._converse, args=(connection, pid), daemon=True).start()
                else:
                    connection.close()

    def _converse(self, connection: socket.socket, pid: int) -> None:
        runtime = self._runtimes.get(pid)

        def serve(name: str, arguments: list[int]) -> int:
            nonlocal runtime
            if name == "attach":
                if arguments[0] >> 63:
                    raise UnsupportedError("the program cannot map the GPU's shared memory; lift `ulimit -v`")
                self._forget_ended(newcomer=pid)
                runtime = self._runtimes[pid] = Runtime(
                    pid, arguments[0], self._target, self._settings, self._supervisor
                )
                return Status.SUCCESS
            return runtime.serve(name, arguments) if runtime else Status.NOT_INITIALIZED

        with connection, suppress(GoneError):
            caller = Caller(connection, serve)
            try:
                caller.answer_calls()
            except GoneError:
                pass
            except Exception as error:
                self._supervisor.note_error(error)
                caller.reply(Reply.ABORT)
        self._connections.discard(connection)

    def _forget_ended(self, newcomer: int) -> None:
        """A process may end, or exec, before its event thread is there to say so."""
        with self._forgetting:
            ended = [pid for pid in list(self._runtimes) if pid == newcomer or not Path(f"/proc/{pid}").exists()]
            for pid in ended:
                self._runtimes[pid].close(finishes_work=True)
                del self._runtimes[pid]
        if ended:
            gc.collect()  # a runtime is full of cycles, and each holds a terabyte of address space


@contextmanager
def _started(command: Sequence[str], environment: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    def die_with_parent() -> None:
        LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    try:
        program = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=die_with_parent)
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}") from error
    try:
        yield program
    finally:
        program.terminate()
        with suppress(subprocess.TimeoutExpired):
            program.wait(_GRACE_SECONDS)
        program.kill()
        program.wait()
