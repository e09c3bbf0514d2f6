"""Reads a workload from its TOML manifest. docs/workloads.md describes the format."""

import difflib
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from difftest.codeobject.code_file import CodeFile
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError
from difftest.files import file_stamp, read_text
from difftest.state.form import Arithmetic
from difftest.workload.allowances import allowances
from difftest.workload.arguments import NULL, POINTER_BYTES, check_buffer_exists, explicit_slots
from difftest.workload.arrays import load_array
from difftest.workload.build import SOURCE_SUFFIXES, is_source, load_code
from difftest.workload.dtypes import dtype_named, scalar_bytes
from difftest.workload.fill import filled, poisoned
from difftest.workload.includes import includes_of
from difftest.workload.kerncap import is_kerncap, load_kerncap
from difftest.workload.model import (
    ArgumentValue,
    Buffer,
    BufferPointer,
    Dim3,
    Dispatch,
    Expectation,
    Structure,
    Workload,
    check_total_size,
    covering_workgroups,
)
from difftest.workload.reach import Reach
from difftest.workload.tolerance import Tolerance
from difftest.workload.variables import variable_called

NULL_NAME = "null"

_BUFFER_NAME = re.compile(r"\w[\w.-]{0,59}")
# Only options that cannot name a file: clang has many that load or run host code.
_BUILD_OPTION = re.compile(
    r"-O[0-3sz]|-g|-D\w+(=.*)?|-cl-[a-z-]+|-cl-std=\w+\.\d|-f(no-)?(fast-math|unroll-loops)|-ffp-contract=\w+"
    r"|-m(no-)?(wavefrontsize64|cumode|unsafe-fp-atomics)|-mcode-object-version=\d|-Wa,-defsym,\w+=\w+"
    r"|-std=(c|gnu)\+\+\d\d|-mprintf-kind=(hostcall|buffered)"
)

_Entry = TypeVar("_Entry", bound=msgspec.Struct)
_Natural = Annotated[int, Meta(ge=0)]
_Bound = Annotated[float, Meta(ge=0, le=1e300)]
_Extent = Annotated[int, Meta(ge=1, lt=2**32)]
_Extents = _Extent | Annotated[list[_Extent], Meta(min_length=1, max_length=3)]


class _PointerEntry(msgspec.Struct, forbid_unknown_fields=True):
    buffer: str
    offset: int = 0


class _MemoryEntry(msgspec.Struct, forbid_unknown_fields=True):
    file: str | None = None
    dtype: str | None = None
    shape: _Natural | Annotated[list[_Natural], Meta(max_length=32)] | None = None
    fill: str | int | float | None = None
    seed: _Natural = 0
    expect: str | None = None
    rtol: _Bound | None = None
    atol: _Bound | None = None
    exact: bool = False
    pointers: dict[_Natural, str | dict[str, Any]] = {}


class _BufferEntry(_MemoryEntry):
    address: _Natural | None = None


class _VariableEntry(_MemoryEntry):
    symbol: str | None = None


class _DispatchEntry(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    workgroup_size: _Extents
    workgroups: _Extents | None = None
    work_items: _Extents | None = None
    kernel: str | None = None
    target: str | None = None
    options: tuple[str, ...] = ()
    lds: _Natural = 0
    scratch: _Natural | None = None
    cluster: _Extents = 1
    args: tuple[Any, ...] = ()


class _ManifestFile(msgspec.Struct, forbid_unknown_fields=True):
    dispatch: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    buffers: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    arithmetic: Arithmetic = "exact"
    allow: str | tuple[str, ...] = ()
    target: str | None = None


def load_workload(path: str | os.PathLike[str]) -> Workload:
    path = Path(path)
    if is_kerncap(path):
        return load_kerncap(path)
    if path.suffix.lower() in (*SOURCE_SUFFIXES, ".hsaco", ".co"):
        raise BadInputError(f"{path} is code, not a manifest; `difftest init` drafts one for it")
    if os.path.isfile(inside := path / "workload.toml"):  # noqa: PTH113 (Path's own raises on a long name)
        raise BadInputError(f"{path} is a folder; give the manifest, {inside}")
    return _Loader(path).load()


def load_disposable(path: str | os.PathLike[str]) -> Workload:
    return replace(load_workload(path), is_disposable=True)


def files_named_by(path: Path) -> list[Path]:
    """Those that loading the manifest would read, found without reading them."""
    manifest = _parse(path)
    with _at(str(path)):
        entries = *manifest.buffers.values(), *manifest.variables.values(), *manifest.dispatch
        tables = [table for table in entries if isinstance(table, dict)]
        names = [(key, table.get(key)) for table in tables for key in ("file", "expect", "code")]
        named, reach = (
            [(key, path.parent / name) for key, name in names if isinstance(name, str)],
            Reach.around(path.parent),
        )
        files = [file if key == "code" and not is_source(file) else reach.checked(file) for key, file in named]
        for file in files:
            file_stamp(file)
        files += [each for file in files if is_source(file) for each in includes_of(file, reach).files]
    return files


def _parse(path: Path) -> _ManifestFile:
    text = read_text(path)
    with _at(str(path)):
        try:
            table = msgspec.toml.decode(text)
        except ValueError as error:  # such as a number of thousands of digits
            raise BadInputError(str(error)) from error
        if isinstance(table.get("arithmetic"), str):
            table["arithmetic"] = table["arithmetic"].lower()
        return _convert(table, _ManifestFile)


def check_buffer_name(name: str) -> None:
    """A buffer's name becomes a file's name."""
    if not _BUFFER_NAME.fullmatch(name) or name == NULL_NAME:
        raise BadInputError(
            f"{name!r} cannot name a buffer; use up to 60 letters, digits, '_', '-' and '.', other than {NULL_NAME!r}"
        )


class _Loader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = [path]
        self._reach = Reach.around(path.parent)
        self._buffers: dict[str, Buffer] = {}
        self._code_files: dict[tuple[str, str | None, tuple[str, ...]], CodeFile] = {}

    def load(self) -> Workload:
        manifest = _parse(self._path)
        with _at(str(self._path)):
            entries, allow = dict[str, _MemoryEntry](), allowances(manifest.allow)
            for name, table in manifest.buffers.items():
                check_buffer_name(name)
                with _at(f"buffer {name}"):
                    entries[name] = given = _convert(table, _BufferEntry)
                    self._buffers[name] = replace(self._buffer(name, given), address=given.address)
            for name, table in manifest.variables.items():
                check_buffer_name(name)
                with _at(f"variable {name}"):
                    entries[name] = stated = _convert(table, _VariableEntry)
                    self._buffers[name] = self._variable(name, stated, manifest)
            for name, entry in entries.items():
                with _at(f"buffer {name}"):
                    self._embed_pointers(self._buffers[name], entry)
            dispatches = []
            for index, table in enumerate(manifest.dispatch):
                with _at(f"dispatch {index}"):
                    dispatches.append(self._dispatch(_convert(table, _DispatchEntry), manifest.target))
        files = tuple(self._files)
        return Workload(str(self._path), self._buffers, dispatches, files, manifest.arithmetic, allow, self._reach)

    def _file(self, name: str) -> Path:
        self._files.append(self._path.parent / name)
        return self._files[-1]

    def _variable(self, name: str, entry: _VariableEntry, manifest: _ManifestFile) -> Buffer:
        if name in self._buffers:
            raise BadInputError("a buffer has that name too")
        kernels = (self._kernel(_convert(table, _DispatchEntry), manifest.target) for table in manifest.dispatch)
        variable = variable_called(entry.symbol or name, (kernel.code_object for kernel in kernels))
        if others := [other for other, buffer in self._buffers.items() if buffer.symbol == variable.symbol.name]:
            raise BadInputError(f"{others[0]} stands for that variable too")
        if entry.dtype and entry.shape is None and not (entry.file or entry.expect):
            entry.shape = variable.symbol.size // dtype_named(entry.dtype).itemsize
        buffer = self._buffer(name, entry)
        variable.check_size(buffer.data.nbytes)
        if entry.file is None and entry.fill is None:
            buffer.data = variable.initial_value(buffer.data.dtype, buffer.data.shape)
        return replace(buffer, unwritten=False, symbol=variable.symbol.name)

    def _buffer(self, name: str, entry: _MemoryEntry) -> Buffer:
        if entry.file is not None and entry.fill is not None:
            raise BadInputError("give a file or a fill, not both")
        dtype = None if entry.dtype is None else dtype_named(entry.dtype)
        shape = None if entry.shape is None else (entry.shape,) if isinstance(entry.shape, int) else tuple(entry.shape)
        data = expected = None
        if entry.file is not None:
            data = load_array(self._reach.checked(self._file(entry.file)), dtype, shape)
            dtype, shape = data.dtype, data.shape
        if entry.expect is not None:
            expected = load_array(self._reach.checked(self._file(entry.expect)), dtype, shape, rounding=True)
            dtype, shape = expected.dtype, expected.shape
        if dtype is None or shape is None:
            raise BadInputError("give a file, or a dtype and a shape")
        held = sum(buffer.data.nbytes for buffer in self._buffers.values())
        check_total_size(held + math.prod(extent or 1 for extent in shape) * dtype.itemsize)
        expect = _expectation(entry, expected)
        if data is not None:
            return Buffer(data, expect=expect)
        if entry.fill is not None:
            return Buffer(filled(entry.fill, dtype, shape, name, entry.seed), expect=expect)
        return Buffer(poisoned(dtype, shape, expect), expect=expect, unwritten=not entry.pointers)

    def _embed_pointers(self, buffer: Buffer, entry: _MemoryEntry) -> None:
        for offset, value in entry.pointers.items():
            if offset + POINTER_BYTES > buffer.data.nbytes:
                raise BadInputError(f"a pointer at byte {offset} does not fit in its {buffer.data.nbytes} bytes")
            buffer.pointers[offset] = self._pointer(value)

    def _kernel(self, entry: _DispatchEntry, default_target: str | None) -> Kernel:
        key = (entry.code, entry.target or default_target, entry.options)
        if key not in self._code_files:
            self._code_files[key] = _code_file(self._file(entry.code), *key[1:], self._reach)
            self._files += includes_of(self._files[-1], self._reach).files if is_source(self._files[-1]) else ()
        return self._code_files[key].chosen(entry.kernel)

    def _dispatch(self, entry: _DispatchEntry, default_target: str | None) -> Dispatch:
        kernel, args = self._kernel(entry, default_target), []
        for index, value in enumerate(entry.args):
            with _at(f"argument {index}"):
                args.append(self._argument(value))
        explicit_slots(kernel, args)
        if (entry.workgroups is None) == (entry.work_items is None):
            raise BadInputError("give either `workgroups` or `work_items`")
        size, items = _dim3(entry.workgroup_size), None if entry.work_items is None else _dim3(entry.work_items)
        workgroups = covering_workgroups(items, size) if items else _dim3(entry.workgroups or 0)
        return Dispatch(kernel, workgroups, size, args, entry.lds, _dim3(entry.cluster), items, entry.scratch)

    def _argument(self, value: object) -> ArgumentValue:
        match value:
            case {"struct": list(fields), **others} if not others:
                return Structure([self._field(field) for field in fields])
            case {"segment": list(fields), **others} if not others:
                return Structure([self._field(field) for field in fields], whole_segment=True)
        return self._field(value)

    def _field(self, value: object) -> BufferPointer | bytes:
        if value == NULL_NAME:
            return NULL
        if isinstance(value, str) or (isinstance(value, dict) and "buffer" in value):
            return self._pointer(value)
        match list(value.items()) if isinstance(value, dict) else None:
            case [("bytes", str(digits))] if re.fullmatch(r"( *[0-9a-fA-F]{2})* *", digits):
                return bytes.fromhex(digits)
            case [(name, int(number) | float(number))]:
                return scalar_bytes(number, dtype_named(name))
        raise BadInputError(
            f'cannot pass {value!r}; write a buffer\'s name, "null", or a number with its type, as in {{ i32 = 64 }}'
        )

    def _pointer(self, value: str | dict[str, Any]) -> BufferPointer:
        entry = _PointerEntry(value) if isinstance(value, str) else _convert(value, _PointerEntry)
        check_buffer_exists(entry.buffer, self._buffers)
        return BufferPointer(entry.buffer, entry.offset)


def _expectation(entry: _MemoryEntry, expected: Any) -> Expectation | None:
    if expected is not None:
        return Expectation(expected, Tolerance.chosen(expected, entry.rtol, entry.atol, entry.exact))
    if entry.rtol is not None or entry.atol is not None or entry.exact:
        raise BadInputError('a tolerance needs something to compare with; add expect = "FILE.npy"')
    return None


def _code_file(path: Path, target: str | None, options: tuple[str, ...], reach: Reach) -> CodeFile:
    if options and not is_source(path):
        raise BadInputError(f"options are for source files, and {path.name} is already built")
    for option in options:
        if not _BUILD_OPTION.fullmatch(option):
            raise BadInputError(f"a manifest may not pass {option!r} to clang; build the code object yourself")
    return load_code(path, target, options, reach)


def _dim3(extents: int | list[int]) -> Dim3:
    x, y, z, *_ = [*([extents] if isinstance(extents, int) else extents), 1, 1]
    return x, y, z


def _convert(table: object, entry_type: type[_Entry]) -> _Entry:
    try:
        return msgspec.convert(table, entry_type, str_keys=True)
    except msgspec.ValidationError as error:
        remedy, keys = "", entry_type.__struct_fields__
        if unknown := re.search("unknown field `(.*)`", str(error)):
            near = "".join(f"; did you mean {key}?" for key in difflib.get_close_matches(unknown[1], keys, 1))
            remedy = f"{near or '.'} The keys are {', '.join(keys)}"
        raise BadInputError(str(error).replace("$.", "") + remedy) from error


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise error.at(place) from error
    except (msgspec.DecodeError, OverflowError) as error:
        raise BadInputError(f"{place}: {error}") from error
    except RecursionError as error:
        raise BadInputError(f"{place}: it nests too deeply") from error
    except MemoryError as error:
        raise BadInputError(f"{place}: there is not enough memory for it") from error
