"""A code object and its kernels."""

import difflib
import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from difftest.codeobject.bundle import bundle_entries, choose_entry, is_bundle
from difftest.codeobject.descriptor import DESCRIPTOR_BYTES, KernelDescriptor
from difftest.codeobject.elf import ElfFile
from difftest.codeobject.metadata import Argument, Signature, index_metadata
from difftest.errors import BadInputError
from difftest.files import read_input
from difftest.isa.decoder import decode
from difftest.isa.instruction import Instruction
from difftest.isa.targets import target_named

MAX_KERNELS = 1 << 20
ENTRY_ALIGNMENT = 256

_DESCRIPTOR_SUFFIX = ".kd"
_SUGGESTIONS = 3


class CodeObject(ElfFile):
    @cached_property
    def kernels(self) -> "KernelTable":
        return KernelTable(self)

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
    def wave_size(self) -> int:
        return self.descriptor.wave_size

    @property
    def explicit_arguments(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.is_hidden]

    def instruction_at(self, pc: int) -> Instruction:
        code = self.code_object
        return decode(code.text, pc - code.text_address, code.target, self.wave_size)

    def patched(self, changes: Mapping[int, bytes], descriptor: KernelDescriptor | None = None) -> "Kernel":
        """The same kernel in a copy of its code object, with other bytes at these ELF addresses."""
        descriptor = descriptor or self.descriptor
        encoded = {self.descriptor_address: descriptor.bits.to_bytes(DESCRIPTOR_BYTES, "little")}
        entry = self.descriptor_address + descriptor.entry_offset
        code_object = self.code_object.patched({**changes, **encoded})
        return replace(self, code_object=code_object, descriptor=descriptor, entry=entry)


class NoSuchKernelError(BadInputError, KeyError):
    __str__ = Exception.__str__  # KeyError would quote the message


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
            raise NoSuchKernelError(f"{self._code_object.name} has no kernel {name!r}; {self._suggest(name)}")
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

    def _suggest(self, name: str) -> str:
        if len(self) <= _SUGGESTIONS:
            return f"it has {', '.join(self) or 'none'}"
        # A prefilter, because difflib takes minutes over a thousand names of 400 characters.
        words = set(name.lower().split("_"))
        shortlist = sorted(self, key=lambda other: len(words ^ set(other.lower().split("_"))))[:20]
        near = [other for other in self if name.lower() in other.lower()] or difflib.get_close_matches(name, shortlist)
        return f"did you mean {' or '.join(near[:_SUGGESTIONS])}?" if near else "`difftest info` lists its kernels"


def load_code_object(source: str | os.PathLike[str] | bytes, target: str | None = None) -> CodeObject:
    """Loads a code object, or the one for `target` in an offload bundle."""
    name, data = ("code object", source) if isinstance(source, bytes) else (str(source), read_input(Path(source)))
    if is_bundle(data):
        return CodeObject(bytes(choose_entry(bundle_entries(data, name), target, name)), name)
    code_object = CodeObject(data, name)
    if target is not None and target_named(target) != code_object.target:
        raise BadInputError(f"{name} holds code for {code_object.target.name}, not {target}")
    return code_object
