"""A kerncap capture as a workload. Its memory was saved after the kernel had finished."""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from difftest.codeobject.elf import load_code_object, read_input
from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.model import Buffer, Dispatch, Structure, Workload

_T = TypeVar("_T")
_Size = Annotated[int, msgspec.Meta(gt=0)]


class _Dispatch(msgspec.Struct):
    mangled_name: str
    grid: tuple[_Size, _Size, _Size]  # in work-items
    block: tuple[_Size, _Size, _Size]
    group_segment_size: int = 0


class _Region(msgspec.Struct):
    base: _Size
    size: int


class _Regions(msgspec.Struct):
    regions: list[_Region]


class _Variable(msgspec.Struct):
    name: str


class _Variables(msgspec.Struct):
    variables: list[_Variable]


def is_kerncap(folder: Path) -> bool:
    return (folder / "dispatch.json").is_file()


def load_kerncap(folder: Path) -> Workload:
    """Each region is a buffer of bytes at its own address, named as its file is."""
    if not (folder / "capture_complete").exists():
        raise BadInputError(f"{folder} has no capture_complete, so kerncap did not finish writing it")
    launch, code = _read(folder / "dispatch.json", _Dispatch), load_code_object(folder / "kernel.hsaco")
    kernel = code.kernels[launch.mangled_name.removesuffix(".kd")]
    if any(items % size for items, size in zip(launch.grid, launch.block, strict=True)):
        raise UnsupportedError(
            f"{folder}: a grid of {list(launch.grid)} is not whole workgroups of {list(launch.block)}"
        )
    if (variables := folder / "module_variables.json").exists():
        own = {symbol.name for symbol in code.symbols.objects() if not symbol.name.startswith("__hip_cuid")}
        for variable in (each for each in _read(variables, _Variables).variables if each.name in own):
            raise UnsupportedError(f"{variables}: restoring the module's variable {variable.name} is not supported")
    buffers = {}
    for region in _read(folder / "memory_regions.json", _Regions).regions:
        path = folder / "memory" / f"region_{region.base:x}.bin"
        if path.exists():  # the list is written first
            buffers[path.stem] = Buffer(np.frombuffer(read_input(path), np.uint8).copy(), region.base)
            if len(buffers[path.stem].data) != region.size:
                raise BadInputError(f"{path} does not have the {region.size:,} bytes that memory_regions.json gives it")
    x, y, z = (items // size for items, size in zip(launch.grid, launch.block, strict=True))
    arguments = Structure([read_input(folder / "kernarg.bin")], whole_segment=True)
    lds = max(launch.group_segment_size - kernel.descriptor.group_segment_size, 0)
    files = tuple(path for path in folder.rglob("*") if path.is_file())
    return Workload(str(folder), buffers, [Dispatch(kernel, (x, y, z), launch.block, [arguments], lds)], files)


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(read_input(path).decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInputError(f"{path}: {error}") from error
