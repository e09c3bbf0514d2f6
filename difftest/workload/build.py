"""Builds a code object from assembly, OpenCL C or LLVM IR, with the clang and lld of the `ziglang` package."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from difftest.codeobject.kernel import CodeObject, load_code_object
from difftest.errors import BadInputError
from difftest.files import read_input
from difftest.isa.targets import target_named
from difftest.jit.cache import cache_directory, cached
from difftest.wording import printable
from difftest.workload import landlock
from difftest.workload.includes import Includes, includes_of
from difftest.workload.reach import VARIABLE, Reach

_OPENCL_HEADER = Path(__file__).with_name("opencl.h")
_LANGUAGE_OPTIONS = {
    ".s": ("-x", "assembler", "-g"),
    ".cl": (
        "-x",
        "cl",
        "-cl-std=CL2.0",
        "-O2",
        "-gline-tables-only",
        "-nogpulib",
        "-cl-no-stdinc",
        "-include",
        str(_OPENCL_HEADER),
    ),
    ".ll": ("-x", "ir", "-O2", "-nogpulib"),
}
SOURCE_SUFFIXES = tuple(_LANGUAGE_OPTIONS)

_SYSTEM_HEADERS = Path("/usr/include"), Path("/usr/local/include")
_TIMEOUT_SECONDS = 300
_DIAGNOSTIC_LINES = 20
_REMEDIES = {
    r"\.cl:.*undeclared identifier": "Of OpenCL's functions, only barrier and those like get_global_id exist here. "
    "For others use clang's builtins, such as __builtin_fmaxf.",
    "Could not find inc|Permission denied": "A source may include only files in its workload's folder "
    f"or Git work tree. {VARIABLE} names more folders.",
}


def build(
    source_path: str | os.PathLike[str], target: str, options: Sequence[str] = (), reach: Reach | None = None
) -> bytes:
    """With no `reach`, the source may read any file.

    `options` go to clang unchecked, and some of clang's load host code: never take them from a file unfiltered.
    """
    path = Path(source_path)
    if not is_source(path):
        raise BadInputError(f"{path}: cannot build this; a source file ends in {', '.join(SOURCE_SUFFIXES)}")
    target_named(target)
    includes = includes_of(reach.checked(path) if reach else path, reach)
    command = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target.strip().lower()}"]
    command += [*_LANGUAGE_OPTIONS[path.suffix.lower()], *options]
    zig, version = _toolchain(path)
    make = partial(_compile_and_link, zig, path, command, _readable(path, includes, reach) if reach else None)
    if includes.files or not includes.are_all_known:  # the key does not cover other files
        return make()
    inputs = version, command, _OPENCL_HEADER.read_bytes(), path.name, read_input(path), reach and reach.named
    return cached(cache_directory() / "kernels", hashlib.sha256(repr(inputs).encode()).hexdigest(), make)


def is_source(path: Path) -> bool:
    return path.suffix.lower() in SOURCE_SUFFIXES


def _toolchain(path: Path) -> tuple[Path, str]:
    import importlib.metadata  # only a source file pays for this

    try:
        package = importlib.metadata.distribution("ziglang")
    except importlib.metadata.PackageNotFoundError:
        raise BadInputError(
            f"building {path} needs clang: install difftest with its extra, as in pip install '.[build]'"
        ) from None
    return Path(str(package.locate_file("ziglang/zig"))), package.version


def _readable(path: Path, includes: Includes, reach: Reach) -> list[Path] | None:
    """What the compiler is kept to, where it can be."""
    if landlock.is_available():
        files = reach.own_files() if includes.has_computed_name else includes.files
        return [path, *files, *reach.named, _OPENCL_HEADER, *_SYSTEM_HEADERS]
    if includes.has_computed_name and Path("/") not in reach.named:
        raise BadInputError(
            f"{path} includes a file that a macro names, and without Linux's Landlock nothing can check which. "
            f"If you trust it, set {VARIABLE}=/"
        )
    return None


def _compile_and_link(zig: Path, path: Path, command: list[str], readable: list[Path] | None) -> bytes:
    source = path.resolve()
    # Line tables name files from the source's folder, so that the code object is the same wherever it is built.
    command = [*command, "-fdebug-compilation-dir=.", f"-fdebug-prefix-map={source.parent}=."]
    with (
        tempfile.TemporaryDirectory(prefix="difftest-") as folder,
        landlock.reading_only([*readable, zig.parent, Path(folder)]) if readable else nullcontext() as restrict,
    ):
        run = partial(subprocess.run, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS, preexec_fn=restrict)
        _run_tool(run, path, zig, "clang", *command, f"-I{source.parent}", "-c", str(source), "-o", "kernel.o")
        _run_tool(run, path, zig, "ld.lld", "-shared", "--no-undefined", "kernel.o", "-o", "kernel.hsaco")
        return Path(folder, "kernel.hsaco").read_bytes()


def _run_tool(run: Callable[..., Any], path: Path, zig: Path, tool: str, *arguments: str) -> None:
    try:
        result = run([zig, tool, *arguments], stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        raise BadInputError(f"{path}: {tool} did not finish in {_TIMEOUT_SECONDS} seconds") from None
    except ValueError as error:
        raise BadInputError(f"{path}: cannot pass its target and options to {tool}: {error}") from error
    if result.returncode:
        named = str(path.resolve())
        diagnostics = os.fsdecode(result.stderr).replace(named, printable(named)).strip()
        remedies = [remedy for symptom, remedy in _REMEDIES.items() if re.search(symptom, diagnostics)]
        raise BadInputError(f"{path} does not build:", *diagnostics.split("\n")[:_DIAGNOSTIC_LINES], *remedies)


def load_code(
    path: str | os.PathLike[str], target: str | None, options: Sequence[str] = (), reach: Reach | None = None
) -> CodeObject:
    """Loads a code object or bundle, or builds a source file."""
    if not is_source(Path(path)):
        return load_code_object(path, target)
    if target is None:
        raise BadInputError(f'building {Path(path).name} needs a target, such as target = "gfx942" or --target gfx942')
    return CodeObject(build(path, target, options, reach), str(path))
