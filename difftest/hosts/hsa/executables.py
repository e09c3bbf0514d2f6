"""The code objects that a process has loaded, and their symbols."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from difftest.codeobject import CodeObject
from difftest.codeobject.descriptor import DESCRIPTOR_BYTES, KernelDescriptor
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError
from difftest.hosts.hsa.agents import Attributes, answer
from difftest.hosts.hsa.memory import GPU, Memory
from difftest.hosts.hsa.process import AnsweredError, Caller, Process, Word, serves
from difftest.hosts.hsa.protocol import Reply, Status, StatusError
from difftest.isa.targets import Target
from difftest.machine.device import Device

_KERNEL_SUFFIX = ".kd"
_SYMBOL_BITS = 32  # of a symbol's handle; its executable's is above them


class _Loaded(NamedTuple):
    name: str
    address: int
    size: int
    code: CodeObject


@dataclass
class _Executable:
    code: list[CodeObject] = field(default_factory=list)
    symbols: list[_Loaded] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)  # in `symbols`


class Executables:
    def __init__(self, process: Process, memory: Memory, device: Device, target: Target) -> None:
        self._process, self._memory, self._device, self._target = process, memory, device, target
        self._handles = itertools.count(1)
        self._readers: dict[int, bytes] = {}
        self._executables: dict[int, _Executable] = {}
        self._by_address: dict[int, _Loaded] = {}

    def kernel_at(self, address: int) -> Kernel | None:
        """By the address of its descriptor."""
        symbol = self._by_address.get(address)
        is_kernel = symbol and symbol.name.endswith(_KERNEL_SUFFIX)
        return symbol.code.kernels[symbol.name.removesuffix(_KERNEL_SUFFIX)] if symbol and is_kernel else None

    @serves("code_object_reader_create_from_memory")
    def _read_memory(self, address: int, size: int, out: int) -> None:
        self._readers[handle := next(self._handles)] = self._process.read(address, size)
        self._process.pack("Q", out, handle)

    @serves("code_object_reader_create_from_file")
    def _read_file(self, file: Word, out: int) -> None:
        self._readers[handle := next(self._handles)] = Path(f"/proc/{self._process.pid}/fd/{file}").read_bytes()
        self._process.pack("Q", out, handle)

    @serves("code_object_reader_destroy")
    def _forget(self, reader: int) -> None:
        if self._readers.pop(reader, None) is None:
            raise StatusError(Status.INVALID_ARGUMENT)

    @serves("executable_create_alt")
    def _create(self, _profile: Word, _rounding: Word, _options: int, out: int) -> None:
        self._executables[handle := next(self._handles)] = _Executable()
        self._process.pack("Q", out, handle)

    @serves("executable_load_agent_code_object")
    def _load(self, handle: int, _agent: int, reader: int, _options: int, out: int) -> None:
        executable = self._executable(handle)
        try:
            code = CodeObject(self._readers[reader], f"code object {reader}")
            if not code.target.runs_on(self._target):
                raise StatusError(Status.INCOMPATIBLE_ARGUMENTS)
            with self._memory.lock:
                base = self._device.load(code)
        except (BadInputError, KeyError) as error:
            raise StatusError(Status.INVALID_CODE_OBJECT) from error
        executable.code.append(code)
        for each in code.symbols.objects():
            executable.places[each.name] = len(executable.symbols)
            executable.symbols.append(symbol := _Loaded(each.name, base + each.address, each.size, code))
            self._by_address[symbol.address] = symbol
        if out:
            self._process.pack("Q", out, reader)

    @serves("executable_freeze")
    def _freeze(self, handle: int) -> None:
        self._executable(handle)

    @serves("executable_destroy")
    def _destroy(self, handle: int) -> None:
        executable = self._executable(handle)
        del self._executables[handle]
        for symbol in executable.symbols:
            self._by_address.pop(symbol.address, None)
        for code in executable.code:
            self._memory.when_idle(partial(self._device.unload, code))

    @serves("executable_get_symbol_by_name")
    def _find(self, handle: int, name: int, _agent: int, out: int) -> None:
        if (place := self._executable(handle).places.get(self._process.text(name))) is None:
            raise StatusError(Status.INVALID_SYMBOL_NAME)
        self._process.pack("Q", out, handle << _SYMBOL_BITS | place)

    @serves("executable_iterate_symbols")
    def _iterate(self, handle: int, function: int, data: int) -> None:
        """HIP 6 does this for every kernel, so the library makes the calls by itself."""
        if symbols := self._executable(handle).symbols:
            Caller.current.caller.reply(Reply.VISIT, function, handle, handle << _SYMBOL_BITS, data, len(symbols))
            raise AnsweredError

    @serves("executable_symbol_get_info")
    def _info(self, handle: int, attribute: Word, out: int) -> None:
        owner, place = divmod(handle, 1 << _SYMBOL_BITS)
        symbol = self._executable(owner).symbols[place]
        name, is_kernel = symbol.name.encode(), symbol.name.endswith(_KERNEL_SUFFIX)
        attributes: Attributes = {
            0: ("I", is_kernel),
            1: ("I", len(name)),
            2: (f"{len(name)}s", name),
            20: ("Q", GPU),
            9: ("I", symbol.size),
            21: ("Q", symbol.address),
            22: ("Q", symbol.address * is_kernel),
        }
        if attribute not in attributes and is_kernel:  # its metadata is not worth decoding until it is launched
            at = symbol.address - self._device.load(symbol.code)
            bits = int.from_bytes(symbol.code.read(at, DESCRIPTOR_BYTES), "little")
            descriptor = KernelDescriptor(bits, symbol.code.target)
            attributes = {
                11: ("I", descriptor.kernarg_size),
                12: ("I", 16),
                15: ("?", descriptor.uses_dynamic_stack),
                13: ("I", descriptor.group_segment_size),
                14: ("I", descriptor.private_segment_size),
            }
        answer(self._process, attributes, attribute, out)

    def _executable(self, handle: int) -> _Executable:
        if handle not in self._executables:
            raise StatusError(Status.INVALID_EXECUTABLE)
        return self._executables[handle]
