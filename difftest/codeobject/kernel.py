"""A code object and its kernels."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec

from difftest.codeobject.descriptor import DESCRIPTOR_BYTES, KernelDescriptor
from difftest.codeobject.elf import ElfFile
from difftest.codeobject.metadata import Argument, Signature, index_metadata, printf_formats
from difftest.codeobject.symbols import Symbol
from difftest.errors import BadInputError
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.instruction import Instruction, Kind
from difftest.kernel_names import demangled, parameter_types, similar_names

MAX_KERNELS = 1 << 20
ENTRY_ALIGNMENT = 256

_DESCRIPTOR_SUFFIX = ".kd"
_MANAGED_SUFFIX = ".managed"
_NO_VARIABLE = re.compile(r"^__(hip_cuid|clang|oclc|ockl|ocml)_|\.")  # a dot is the compiler's
_INTERRUPTS = bytes.fromhex("010090bf"), bytes.fromhex("0100b6bf")  # s_sendmsg MSG_INTERRUPT, to gfx10 and since


class CodeObject(ElfFile):
    @cached_property
    def kernels(self) -> "KernelTable":
        return KernelTable(self)

    @cached_property
    def variables(self) -> list[Symbol]:
        """Those of the source, without those that the compiler adds."""
        storage = {pointer: data._replace(name=pointer.name) for pointer, data in self.managed_variables}
        found = (storage.get(each, each) for each in self.symbols.objects())
        return [each for each in found if each.size and not _NO_VARIABLE.search(each.name.partition(".static.")[0])]

    @cached_property
    def managed_variables(self) -> list[tuple[Symbol, Symbol]]:
        """Each `__managed__` one is a pointer, which a runtime must set, and its initial value."""
        if not self.symbols.may_end_with(_MANAGED_SUFFIX):
            return []
        objects = {each.name: each for each in self.symbols.objects()}
        return [
            (each, objects[name + _MANAGED_SUFFIX])
            for name, each in objects.items()
            if name + _MANAGED_SUFFIX in objects
        ]

    @cached_property
    def printf_formats(self) -> list[str]:
        """Of printf calls that fill a buffer. Those that make hostcalls have none."""
        try:
            return printf_formats(self.notes)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInputError(f"{self.name}: the printf metadata is damaged ({error})") from error

    def is_allocator(self, pc: int) -> bool:
        """Whether the instruction is part of ROCm's `malloc` or `free` for kernels."""
        parts = (each for each in self.symbols.functions() if each.name.startswith("__ockl_dm_"))
        return any(0 <= pc - each.address < each.size for each in parts)

    @cached_property
    def interrupts_host(self) -> bool:
        """Whether it may. ROCm's code for a hostcall has that instruction in it, whether or not it is reached."""
        return any(each in self.elf for each in _INTERRUPTS)

    def patched(self, changes: Mapping[int, bytes]) -> Self:
        clone = super().patched(changes)
        vars(clone).pop("kernels", None)
        return clone


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    code_object: CodeObject
    entry: int  # ELF addresses, all three
    end: int
    descriptor_address: int
    descriptor: KernelDescriptor = field(repr=False)
    arguments: tuple[Argument, ...] = field(repr=False)  # hidden ones included
    kernarg_size: int
    metadata: dict[str, Any] = field(repr=False)  # keys as in the note, such as `.vgpr_count`; empty if it has none
    required_workgroup_size: tuple[int, int, int] | None = None
    largest_workgroup: int | None = None
    required_cluster: tuple[int, int, int] | None = None

    @property
    def title(self) -> str:
        """For people: `name` is the symbol."""
        return demangled(self.name)

    @property
    def wave_size(self) -> int:
        return self.descriptor.wave_size

    @cached_property
    def explicit_arguments(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.is_hidden]

    @property
    def parameters(self) -> list[tuple[dict[str, Any], str]]:
        """Each explicit argument's metadata, and its type if OpenCL's metadata or a C++ name gives that."""
        listed = [each for each in self.metadata.get(".args", ()) if not each[".value_kind"].startswith("hidden_")]
        mangled = parameter_types(self.name)
        types = mangled if len(mangled) == len(listed) else [""] * len(listed)
        return [(each, str(each.get(".type_name") or other)) for each, other in zip(listed, types, strict=True)]

    def instruction_at(self, pc: int) -> Instruction:
        code = self.code_object
        return decode(code.text, pc - code.text_address, code.target, self.wave_size)

    @cached_property
    def may_name_agprs(self) -> bool:
        if ".agpr_count" in self.metadata:
            return bool(self.metadata[".agpr_count"])
        pc = self.entry
        try:
            while pc < self.end:
                instruction = self.instruction_at(pc)
                if any(operand.kind is Kind.AGPR for operand in instruction.operands.values()):
                    return True
                pc += instruction.size
        except UndecodableError:
            return True
        return False

    def patched(self, changes: Mapping[int, bytes], descriptor: KernelDescriptor | None = None) -> "Kernel":
        """The same kernel in a copy of its code object, with other bytes at these ELF addresses."""
        descriptor = descriptor or self.descriptor
        encoded = {self.descriptor_address: descriptor.bits.to_bytes(DESCRIPTOR_BYTES, "little")}
        entry = self.descriptor_address + descriptor.entry_offset
        code_object = self.code_object.patched({**changes, **encoded})
        return replace(self, code_object=code_object, descriptor=descriptor, entry=entry)


class NoSuchKernelError(BadInputError, KeyError):
    __str__ = BadInputError.__str__  # KeyError would quote the message


class KernelTable(Mapping[str, Kernel]):
    """Kernels by name, in the order of their descriptors. Each is decoded when first asked for."""

    def __init__(self, code_object: CodeObject) -> None:
        self._code_object = code_object
        self._decoded: dict[str, Kernel] = {}
        if code_object.symbols.object_count > MAX_KERNELS:
            raise BadInputError(f"{code_object.name} is past the limit of {MAX_KERNELS:,} kernels and variables")
        self._descriptors = {
            symbol.name.removesuffix(_DESCRIPTOR_SUFFIX): symbol.address
            for symbol in code_object.symbols.objects()
            if symbol.name.endswith(_DESCRIPTOR_SUFFIX)
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._descriptors)

    def __len__(self) -> int:
        return len(self._descriptors)

    def __contains__(self, name: object) -> bool:
        return name in self._descriptors

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._descriptors:
            raise NoSuchKernelError(f"{self._code_object.name} has no kernel {name!r}; {similar_names(name, self)}")
        if name not in self._decoded:
            try:
                self._decoded[name] = self._decode(name)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError) as error:
                raise BadInputError(f"{self._code_object.name}: the kernel metadata is damaged ({error})") from error
        return self._decoded[name]

    def _decode(self, name: str) -> Kernel:
        code_object, address = self._code_object, self._descriptors[name]
        bits = int.from_bytes(code_object.read(address, DESCRIPTOR_BYTES), "little")
        descriptor = KernelDescriptor(bits, code_object.target)
        entry = address + descriptor.entry_offset
        if not 0 <= entry - code_object.text_address < len(code_object.text) or entry % 4:
            raise BadInputError(f"{code_object.name}: the entry of {name}, {entry:#x}, is not an instruction in .text")
        encoded = self._metadata.get(name + _DESCRIPTOR_SUFFIX)
        metadata = {} if encoded is None else msgspec.msgpack.decode(encoded, type=dict[str, Any])
        signature = msgspec.convert({".kernarg_segment_size": descriptor.kernarg_size} | metadata, Signature)
        kernarg_size = max([signature.kernarg_segment_size, *(each.offset + each.size for each in signature.args)])
        return Kernel(
            *(name, code_object, entry, self._end(entry), address, descriptor, signature.args, kernarg_size, metadata),
            required_workgroup_size=signature.reqd_workgroup_size if all(signature.reqd_workgroup_size) else None,
            largest_workgroup=signature.max_flat_workgroup_size or None,
            required_cluster=signature.cluster_dims if all(signature.cluster_dims) else None,
        )

    def _end(self, entry: int) -> int:
        """Assembly kernels have symbols of size 0, and reach to the next function."""
        starts = list(self._function_sizes)
        text_end = self._code_object.text_address + len(self._code_object.text)
        if size := self._function_sizes.get(entry):
            return min(entry + size, text_end)
        return min([*starts[bisect_right(starts, entry) :][:1], text_end])

    @cached_property
    def _function_sizes(self) -> dict[int, int]:
        return {symbol.address: symbol.size for symbol in self._code_object.symbols.functions()}

    @cached_property
    def _metadata(self) -> dict[str, msgspec.Raw]:
        return index_metadata(self._code_object.notes)
