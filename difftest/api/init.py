"""Drafts a manifest from what a kernel says of itself."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from difftest.codeobject.kernel import Kernel
from difftest.wording import printable
from difftest.workload.build import is_source, load_code
from difftest.workload.dtypes import DTYPES, c_element_type
from difftest.workload.export import toml_string
from difftest.workload.reach import VARIABLE, Reach
from difftest.workload.triton.cache import read_cache

_ELEMENTS = 65536
_LOCAL_BYTES = 4096  # for each `local` pointer
_LOCAL_ALIGNMENT = 128  # that of OpenCL's largest type


class _Slot(NamedTuple):
    name: str
    dtype: str | None  # None where the kernel does not say
    is_pointer: bool
    size: int = 0
    remark: str = ""
    value: int = 0


def init(code: Path | str, *, kernel: str | None = None, target: str | None = None, folder: Path | str = ".") -> str:
    """The text of a manifest that will lie in `folder`. `code` may also be a folder of Triton's cache."""
    path = Path(code)
    if path.is_dir():
        entry = read_cache(path, kernel)
        chosen, path, facts = entry.compiled.kernel, entry.path, entry.compiled.metadata
        title = chosen.name
        slots = [
            _Slot(
                name, dtype, is_pointer, remark=f"a multiple of {multiple}" if multiple > 1 and not is_pointer else ""
            )
            for name, dtype, is_pointer, multiple in entry.parameters
        ]
        shape = [f"workgroups = {facts.num_ctas}  # the grid", f"workgroup_size = {entry.compiled.workgroup_size}"]
        shape += [f"lds = {facts.shared}", *([f"cluster = {facts.num_ctas}"] if facts.num_ctas > 1 else [])]
    else:
        options = ["-cl-kernel-arg-info"] * (path.suffix == ".cl")
        file = load_code(path, target, options, Reach.around(path.parent))
        title = file.name_of(chosen := file.chosen(kernel))
        slots, lds = _slots(chosen)
        size = list(chosen.required_workgroup_size or ()) or f"{chosen.wave_size}  # the kernel does not say"
        cluster = list(chosen.required_cluster or ())
        shape = [f"workgroups = {cluster or 1}", f"workgroup_size = {size}", *[f"cluster = {cluster}"] * bool(cluster)]
        shape += [f"lds = {lds}  # {_LOCAL_BYTES} bytes for each local pointer"] * bool(lds)
    if is_source(path) and not Reach.around(Path(folder)).holds(path):
        shape.insert(0, f"# The source is outside this folder. Move it here, or name its folder in {VARIABLE}.")
    return "\n".join(_lines(chosen, title, Path(os.path.relpath(path, folder)), target, shape, slots)) + "\n"


def _slots(kernel: Kernel) -> tuple[list[_Slot], int]:
    """Also the bytes of dynamic LDS. `local` pointers are offsets into that, which follows the kernel's own LDS."""
    slots = []
    own = end = kernel.descriptor.group_segment_size
    for argument, declared in kernel.parameters:
        if argument[".value_kind"] == "dynamic_shared_pointer":
            start = end + -end % _LOCAL_ALIGNMENT
            slots.append(_slot(argument, declared)._replace(dtype="u32", remark="an offset into LDS", value=start))
            end = start + _LOCAL_BYTES
        else:
            slots.append(_slot(argument, declared))
    return slots, end - own


def _slot(argument: dict[str, Any], declared: str) -> _Slot:
    is_pointer = argument[".value_kind"] == "global_buffer"
    stated = str(argument.get(".value_type", "")).lower()
    dtype = stated if stated in DTYPES else c_element_type(declared)
    if dtype and not is_pointer and DTYPES[dtype].itemsize != argument[".size"]:
        dtype = None
    return _Slot(argument.get(".name", ""), dtype, is_pointer, argument[".size"], declared.partition(" __attr")[0])


def _lines(
    kernel: Kernel, title: str, code: Path, target: str | None, shape: list[str], slots: list[_Slot]
) -> Iterator[str]:
    names = [f"arg{index}" if _needs_number(slot, slots) else slot.name for index, slot in enumerate(slots)]
    yield "# A draft: the shapes, numbers and grid are stand-ins."
    yield '# Give each input a fill or a file = "NAME.npy", and each output only an expect = "NAME.npy".'
    yield "[buffers]"
    for name, slot in zip(names, slots, strict=True):
        if slot.is_pointer:
            yield f'{name} = {{ dtype = "{slot.dtype or "u8"}", shape = {_ELEMENTS}, fill = "zeros" }}'
    yield from ("", "[[dispatch]]", f"code = {toml_string(code.as_posix())}", f"kernel = {toml_string(title)}")
    if target:
        yield f"target = {toml_string(target)}"
    yield from shape
    yield "args = [" if kernel.metadata else "args = [  # the kernel has no metadata that lists them"
    for name, slot in zip(names, slots, strict=True):
        remark = ": ".join(filter(None, ["" if slot.is_pointer else slot.name, slot.remark]))
        yield f"    {_value(name, slot)}," + (f"  # {printable(remark)}" if remark else "")
    yield from ['    "null",  # scratch that Triton adds'] * (len(kernel.explicit_arguments) - len(slots))
    yield "]"


def _needs_number(slot: _Slot, slots: list[_Slot]) -> bool:
    unique = [other.name for other in slots].count(slot.name) == 1
    return not (unique and re.fullmatch(r"(?!null$|arg\d+$)[A-Za-z_][A-Za-z0-9_]{0,59}", slot.name))


def _value(name: str, slot: _Slot) -> str:
    if slot.is_pointer:
        return f'"{name}"'
    dtype = slot.dtype or f"u{8 * slot.size}"
    return f"{{ {dtype} = {slot.value} }}" if dtype in DTYPES else f'{{ bytes = "{"00" * slot.size}" }}'
