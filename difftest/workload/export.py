"""Writes a workload as a manifest that names only .npy files and linked code objects."""

import json
import os
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject
from difftest.codeobject.metadata import Argument
from difftest.files import replacing
from difftest.workload.arguments import NULL, explicit_slots
from difftest.workload.arrays import save_array
from difftest.workload.dtypes import bits_of, dtype_name
from difftest.workload.fill import poison_bits
from difftest.workload.manifest import NULL_NAME, check_buffer_name
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dispatch, Structure, Workload
from difftest.workload.reuse import as_given
from difftest.workload.variables import bound_variables

MANIFEST_NAME = "workload.toml"

ArraySaver = Callable[[Path, NDArray[Any]], None]


def save_workload(
    workload: Workload, folder: Path | str, code_folder: Path | None = None, save: ArraySaver = save_array
) -> Path:
    """Saves the buffers as `run` would find them, and returns the manifest. Workloads may share a `code_folder`."""
    workload, folder = as_given(workload), Path(folder)
    keys = [f"arithmetic = {toml_string(workload.arithmetic)}"] * (workload.arithmetic != "exact")
    keys += [f"allow = [{', '.join(map(toml_string, workload.allow))}]"] * bool(workload.allow)
    lines = [*keys, *[""] * bool(keys), "[buffers]"]
    variables, buffers = bound_variables(workload), workload.buffers
    plain = {name: replace(buffer, symbol=None) for name, buffer in buffers.items() if name not in variables}
    lines += [_save_buffer(name, buffer, folder, save) for name, buffer in plain.items()]
    lines += ["", "[variables]"] * bool(variables)
    lines += [_save_buffer(name, buffers[name], folder, save) for name in variables]
    for dispatch in workload.dispatches:
        code = _save_code(dispatch.kernel.code_object, code_folder or folder)
        lines += ["", "[[dispatch]]", *_dispatch_lines(dispatch, Path(os.path.relpath(code, folder)))]
    with replacing(folder / MANIFEST_NAME) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / MANIFEST_NAME


def recorded_manifests(folder: Path) -> dict[int, Path]:
    """Those that `difftest app --record` wrote, by the number of the dispatch."""
    paths = sorted(folder.glob(f"[0-9]*-*/{MANIFEST_NAME}"))
    return {int(number): path for path in paths if (number := path.parent.name.partition("-")[0]).isdecimal()}


def _save_code(code_object: CodeObject, folder: Path) -> Path:
    path = folder / f"{code_object.target.name}-{code_object.digest[:16]}.hsaco"
    if not path.exists():
        with replacing(path) as temporary:
            temporary.write_bytes(code_object.elf)
    return path


def _save_buffer(name: str, buffer: Buffer, folder: Path, save: ArraySaver) -> str:
    check_buffer_name(name)
    keys = {}
    is_poison = buffer.unwritten and (bits_of(buffer.data) == poison_bits(buffer.data.dtype)[0]).all()
    if buffer.expect or not is_poison:  # with no file, it counts as never written
        save(folder / f"{name}.npy", buffer.data)
        keys["file"] = toml_string(f"{name}.npy")
    keys |= {"dtype": toml_string(dtype_name(buffer.data.dtype)), "shape": str(list(buffer.data.shape))}
    if buffer.expect:
        save(folder / "expected" / f"{name}.npy", buffer.expect.values)
        tolerance = buffer.expect.tolerance
        keys["expect"] = toml_string(f"expected/{name}.npy")
        if tolerance.exact:
            keys["exact"] = "true"
        elif not tolerance.is_default:
            keys |= {"rtol": repr(tolerance.rtol), "atol": repr(tolerance.atol)}
    if buffer.symbol:
        keys["symbol"] = toml_string(buffer.symbol)
    if buffer.address is not None:
        keys["address"] = hex(buffer.address)
    if buffer.pointers:
        keys["pointers"] = _table({str(offset): _value(pointer) for offset, pointer in buffer.pointers.items()})
    return f"{name if name.isascii() and name.isidentifier() else toml_string(name)} = {_table(keys)}"


def _dispatch_lines(dispatch: Dispatch, code: Path) -> list[str]:
    slots = explicit_slots(dispatch.kernel, dispatch.args)
    return [
        f"code = {toml_string(code.as_posix())}",
        f"kernel = {toml_string(dispatch.kernel.name)}",
        f"work_items = {list(dispatch.grid)}" if dispatch.is_partial else f"workgroups = {list(dispatch.workgroups)}",
        f"workgroup_size = {list(dispatch.workgroup_size)}",
        f"lds = {dispatch.lds}",
        *([f"cluster = {list(dispatch.cluster)}"] if dispatch.cluster != (1, 1, 1) else []),
        *([f"scratch = {dispatch.scratch}"] if dispatch.scratch is not None else []),
        "args = [",
        *(
            f"    {_value(value, slot)}," + (f"  # {slot.name}" if slot.name and slot.name.isprintable() else "")
            for value, slot in zip(dispatch.args, slots, strict=True)
        ),
        "]",
    ]


def _value(value: ArgumentValue, slot: Argument | None = None) -> str:
    if isinstance(value, BufferPointer):
        name = toml_string(value.buffer)
        return _table({"buffer": name, "offset": str(value.offset)}) if value.offset else name
    if isinstance(value, Structure):
        return _table({"segment" if value.whole_segment else "struct": f"[{', '.join(map(_value, value.fields))}]"})
    if slot and slot.value_kind == "global_buffer" and value == NULL:
        return toml_string(NULL_NAME)
    if slot and slot.value_type == "f32" and len(value) == 4:
        (number,) = struct.unpack("<f", value)
        if number == number:  # text would lose a NaN's payload
            return _table({"f32": repr(number)})
    if len(value) in (1, 2, 4, 8):
        sign = "i" if len(value) == 8 and value[-1] >= 0x80 else "u"  # TOML's integers are signed 64-bit
        return _table({f"{sign}{8 * len(value)}": str(int.from_bytes(value, "little", signed=sign == "i"))})
    return _table({"bytes": toml_string(value.hex())})


def _table(keys: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in keys.items()) + " }"


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
