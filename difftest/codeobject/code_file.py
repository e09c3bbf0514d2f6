"""The kernels that a file holds for one GPU, by any of their names."""

import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from difftest.codeobject.bundle import Bundle, bundles_in, is_bundle, suitable_ids
from difftest.codeobject.host_file import fat_binaries, is_host_file
from difftest.codeobject.kernel import CodeObject, Kernel, NoSuchKernelError
from difftest.errors import BadInputError
from difftest.files import mapped_input
from difftest.isa.targets import target_named
from difftest.kernel_names import demangled, is_private, similar_names, symbols_called
from difftest.wording import count

CodeSource = str | os.PathLike[str] | bytes

_CHOICES_SHOWN = 20
_NUMBERED = re.compile(r"(.*)@(\d{1,9})", re.DOTALL)


class CodeFile(Mapping[str, Kernel]):
    """A host's file has a code object for each translation unit. Those are numbered from 1, as in `scale@2`."""

    def __init__(self, name: str, code_objects: Mapping[int, CodeObject]) -> None:
        self.name, self.code_objects = name, code_objects

    @property
    def code_object(self) -> CodeObject:
        if len(self.code_objects) != 1:
            raise BadInputError(f"{self.name} holds {len(self.code_objects)} code objects, where one is needed")
        return next(iter(self.code_objects.values()))

    @cached_property
    def _homes(self) -> dict[str, list[int]]:
        homes: dict[str, list[int]] = {}
        for number, code_object in self.code_objects.items():
            for symbol in code_object.kernels:
                homes.setdefault(symbol, []).append(number)
        return homes

    def __iter__(self) -> Iterator[str]:
        return (name for symbol in self._homes for name in self._versions(symbol))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Kernel:
        symbol, number = self._find(name)
        return self.code_objects[number].kernels[symbol]

    def chosen(self, name: str | None) -> Kernel:
        """It needs no name if it is the only one."""
        if name is None and len(self) != 1:
            raise BadInputError(f'{self.name} has {len(self):,} kernels; choose one with kernel = "NAME" or --kernel')
        return self[next(iter(self)) if name is None else name]

    def name_of(self, kernel: Kernel) -> str:
        """The one that a person would write, and that finds it again."""
        number = next(number for number, each in self.code_objects.items() if each is kernel.code_object)
        suffix = f"@{number}" * (len(self._versions(kernel.name)) > 1)
        is_enough = symbols_called(kernel.title, self._homes) == [kernel.name]
        return (kernel.title if is_enough else kernel.name) + suffix

    def _find(self, name: str) -> tuple[str, int]:
        if name not in self._homes and (numbered := _NUMBERED.fullmatch(name)):
            number, symbols = int(numbered[2]), symbols_called(numbered[1], self._homes)
            found = {f"{each}@{number}": (each, number) for each in symbols if number in self._homes[each]}
        else:
            symbols = symbols_called(name, self._homes)
            found = {key: (each, number) for each in symbols for key, number in self._versions(each).items()}
        if not found:
            raise NoSuchKernelError(f"{self.name} has no kernel {name!r}; {similar_names(name, self._homes)}")
        if len(found) > 1:
            choices = [key.replace(symbol, demangled(symbol), 1) for key, (symbol, _) in found.items()]
            choices = choices if len(set(choices)) == len(choices) else list(found)
            rest = [f"and {len(found) - _CHOICES_SHOWN:,} more, which `difftest info` lists"]
            lines = [*choices[:_CHOICES_SHOWN], *rest * (len(found) > _CHOICES_SHOWN)]
            problem = f"{self.name} has {count(len(found), 'kernel')} called {name!r}; choose one:"
            raise NoSuchKernelError(problem, *(f"  {line}" for line in lines))
        return next(iter(found.values()))

    def _versions(self, symbol: str) -> dict[str, int]:
        """Of a template or an inline kernel, HIP runs the first. A `static` one may differ from unit to unit."""
        first, *others = numbers = self._homes[symbol]
        if others and is_private(symbol):
            return {f"{symbol}@{number}": number for number in numbers}
        return {symbol: first}


class Container:
    """A code object, an offload bundle, or a host's executable, shared library or object file."""

    def __init__(self, source: CodeSource) -> None:
        self.name = "code object" if isinstance(source, bytes) else str(source)
        self._data = memoryview(source) if isinstance(source, bytes) else mapped_input(Path(source))
        self.is_host_file = is_host_file(self._data)
        parts = fat_binaries(self._data, self.name) if self.is_host_file else [self._data] * is_bundle(self._data)
        self.bundles = [bundle for part in parts for bundle in bundles_in(part, self.name)]
        self.target_ids = list(dict.fromkeys(target_id for bundle in self.bundles for target_id in bundle.entries))

    def open(self, target: str | None) -> CodeFile:
        if not self.bundles:
            code_object = CodeObject(bytes(self._data), self.name)
            if target is not None and target_named(target) != code_object.target:
                raise BadInputError(f"{self.name} holds code for {code_object.target.name}, not {target}")
            return CodeFile(self.name, {1: code_object})
        chosen = {number: suitable_ids(each.entries, target) for number, each in enumerate(self.bundles, 1)}
        chosen = {number: ids for number, ids in chosen.items() if ids}
        processors = {each.partition(":")[0] for ids in chosen.values() for each in ids}
        if len(processors) != 1 or any(len(ids) > 1 for ids in chosen.values()):
            subject = self.name if self.is_host_file else f"{self.name}: the offload bundle"
            if not self.target_ids:
                raise BadInputError(f"{subject} holds no AMDGPU code")
            problem = "holds several targets" if chosen else f"holds no code for {target}"
            raise BadInputError(f"{subject} {problem}; set the target to one of {', '.join(self.target_ids)}")
        bundles, ids = [self.bundles[number - 1] for number in chosen], [each for (each,) in chosen.values()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            contents = zip(chosen, (pool.map if len(chosen) > 1 else map)(Bundle.code, bundles, ids), strict=True)
            return CodeFile(self.name, {number: CodeObject(elf, self.name) for number, elf in contents})


def load_code_object(source: CodeSource, target: str | None = None) -> CodeObject:
    """For a file that has only one for `target`."""
    return Container(source).open(target).code_object
