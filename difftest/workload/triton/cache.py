"""Reads a kernel that Triton compiled earlier, perhaps elsewhere, from its cache folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from difftest.codeobject import load_code_object
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import files_under, read_input, read_text
from difftest.workload.dtypes import dtype_name
from difftest.workload.model import Workload
from difftest.workload.triton.launches import Compiled, Metadata, Parameter
from difftest.workload.triton.tensors import Tensor, is_tensor

_LISTED_FOLDERS = 5
_LOCATION = re.compile(r'"(?:[^"\\]|\\.)*"')
_PARAMETER = re.compile(r"%([\w.$-]+): (!tt\.ptr<\w+|[^\s,)]+)([^%]*)")
_ELEMENTS = {"f8E4M3FN": "fp8", "f8E5M2": "bf8", "f8E4M3FNUZ": "fp8_fnuz", "f8E5M2FNUZ": "bf8_fnuz", "i1": "bool"}


class Declared(NamedTuple):
    """A parameter of the compiled kernel. Constants, and integers that were 1, are no longer among them."""

    name: str
    dtype: str  # of the number, or of what it points to
    is_pointer: bool
    multiple_of: int  # the compiler relied on this

    def given(self, value: Any) -> Parameter:
        number = value
        if self.is_pointer and is_tensor(value):
            tensor = Tensor(value)
            number, dtype = tensor.data_ptr(), dtype_name(tensor.array.dtype)
            if re.sub("^u", "i", dtype) != self.dtype:  # the IR's integers have no sign
                raise BadInputError(f"the kernel was compiled for {self.name} to hold {self.dtype}, not {dtype}")
        if self.multiple_of > 1 and isinstance(number, int) and number % self.multiple_of:
            what = f"the address of {self.name}" if self.is_pointer else self.name
            raise BadInputError(f"the kernel was compiled for {what} to be a multiple of {self.multiple_of}")
        return Parameter(self.name, f"*{self.dtype}" if self.is_pointer else self.dtype.replace("bool", "i1"), value)


@dataclass(frozen=True)
class CacheEntry:
    path: Path  # of the code object
    compiled: Compiled
    parameters: tuple[Declared, ...]

    def workload(self, grid: Sequence[int], /, *args: Any) -> Workload:
        if len(args) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise BadInputError(
                f"{self.compiled.kernel.name} takes {len(self.parameters)} arguments ({names}), not {len(args)}; "
                "constants, and integers that were 1, are compiled in"
            )
        values = [value.item() if not is_tensor(value) and hasattr(value, "item") else value for value in args]
        return self.compiled.workload(grid, list(map(Declared.given, self.parameters, values)))


def read_cache(folder: Path, name: str | None) -> CacheEntry:
    """`folder` is a kernel's own, or a whole cache that holds one build of the kernel called `name`."""
    path = _find(folder, name)
    try:
        metadata = msgspec.json.decode(read_text(path.with_suffix(".json")), type=Metadata)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInputError(f"{path.with_suffix('.json')} is not Triton's metadata: {error}") from error
    compiled = Compiled(load_code_object(path).kernels[metadata.name], metadata)
    return CacheEntry(path, compiled, _declared(path.with_suffix(".ttgir")))


def _find(folder: Path, name: str | None) -> Path:
    found = [path for path in files_under(folder) if path.suffix == ".hsaco" and name in (None, path.stem)]
    if not found:
        raise BadInputError(f"{folder} holds no {name or 'kernel'} that Triton compiled for an AMD GPU")
    if len(found) > 1:
        listed = (f"  {path.parent} ({path.stem})" for path in found[:_LISTED_FOLDERS])
        raise BadInputError(f"{folder} holds {len(found):,} kernels; choose by name or by folder, such as:", *listed)
    return found[0]


def _declared(path: Path) -> tuple[Declared, ...]:
    signature = re.search(r"tt\.func public @.*", read_input(path).decode(errors="replace"))
    if not signature:
        raise BadInputError(f"{path} declares no kernel")
    declared = []
    for name, kind, attributes in _PARAMETER.findall(_LOCATION.sub("", signature[0])):
        element = kind.removeprefix("!tt.ptr<")
        if not element.isalnum():
            raise UnsupportedError(f"{path}: {name} is a {kind.partition('<')[0]}; launch this kernel with `emulate`")
        promise = re.search(r"tt\.divisibility = (\d{1,20})", attributes)
        declared.append(
            Declared(name, _ELEMENTS.get(element, element), element != kind, int(promise[1]) if promise else 1)
        )
    return tuple(declared)
