"""A kerncap capture as a workload. Its memory was saved after the kernel had finished."""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from difftest.codeobject import load_code_object
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import read_input, read_text
from difftest.workload.model import Buffer, Dispatch, Structure, Workload, check_total_size, covering_workgroups
from difftest.workload.reach import Reach

_T = TypeVar("_T")
_Size = Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]


class _KerncapDispatch(msgspec.Struct):
    mangled_name: str
    grid: tuple[_Size, _Size, _Size]  # in work-items
    block: tuple[_Size, _Size, _Size]
    group_segment_size: int = 0
    kernarg_size: int = 0


class _KerncapRegion(msgspec.Struct):
    base: _Size
    size: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Regions(msgspec.Struct):
    regions: list[_KerncapRegion]


class _KerncapVariable(msgspec.Struct):
    name: str


class _Variables(msgspec.Struct):
    variables: list[_KerncapVariable]


def is_kerncap(folder: Path) -> bool:
    return (folder / "dispatch.json").is_file()


def load_kerncap(folder: Path) -> Workload:
    """Each region is a buffer of bytes at its own address, named as its file is."""
    if not (folder / "capture_complete").exists():
        raise BadInputError(f"{folder} has no capture_complete, so kerncap did not finish writing it")
    files, reach = tuple(path for path in folder.rglob("*") if path.is_file()), Reach.around(folder)
    for path in *folder.glob("*.json"), *folder.glob("*.bin"), *folder.glob("memory/*.bin"):
        reach.checked(path)
    launch, code = _read(folder / "dispatch.json", _KerncapDispatch), load_code_object(folder / "kernel.hsaco")
    kernel = code.kernels[launch.mangled_name.removesuffix(".kd")]
    if (variables := folder / "module_variables.json").exists():
        own = {symbol.name for symbol in code.symbols.objects() if not symbol.name.startswith("__hip_cuid")}
        for variable in (each for each in _read(variables, _Variables).variables if each.name in own):
            raise UnsupportedError(f"{variables}: restoring the module's variable {variable.name} is not supported")
    kernarg = read_input(folder / "kernarg.bin")
    needed = max([launch.kernarg_size, *(slot.offset + slot.size for slot in kernel.explicit_arguments)])
    if len(kernarg) < needed:
        raise BadInputError(f"{folder / 'kernarg.bin'} is cut short: it has {len(kernarg)} of {needed} bytes")
    buffers = _buffers(folder, kernarg)
    arguments = Structure([kernarg], whole_segment=True)
    lds = max(launch.group_segment_size - kernel.descriptor.group_segment_size, 0)
    workgroups = covering_workgroups(launch.grid, launch.block)
    dispatch = Dispatch(kernel, workgroups, launch.block, [arguments], lds, work_items=launch.grid)
    return Workload(str(folder), buffers, [dispatch], files, reach=reach)


def _buffers(folder: Path, kernarg: bytes) -> dict[str, Buffer]:
    """kerncap lists the regions first, and leaves no file for one that it then fails to copy."""
    listing, saved = folder / "memory_regions.json", {}
    words = np.frombuffer(kernarg, np.uint64, len(kernarg) // 8)
    for region in _read(listing, _Regions).regions:
        path = folder / "memory" / f"region_{region.base:x}.bin"
        if path.exists():
            saved[path] = region
            if path.stat().st_size != region.size:
                raise BadInputError(f"{path} does not have the {region.size:,} bytes that {listing.name} gives it")
        elif (words - np.uint64(region.base) < region.size).any():
            raise BadInputError(f"{path} is missing, and the kernel is passed a pointer into it; capture it again")
    check_total_size(sum(region.size for region in saved.values()))
    return {
        path.stem: Buffer(np.frombuffer(read_input(path), np.uint8).copy(), region.base)
        for path, region in saved.items()
    }


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(read_text(path), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInputError(f"{path}: {error}") from error
