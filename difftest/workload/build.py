"""Builds a code object from assembly, OpenCL C or LLVM IR, with the clang and lld of the `ziglang` package."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from difftest.codeobject.kernel import CodeObject, load_code_object
from difftest.errors import BadInputError
from difftest.files import read_input
from difftest.isa.targets import target_named
from difftest.jit.cache import cache_directory, cached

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

_INCLUDES_A_FILE = re.compile(rb"include|incbin|embed", re.IGNORECASE)
_TIMEOUT_SECONDS = 300
_DIAGNOSTIC_LINES = 20
_NO_LIBRARY = (
    "\nOf OpenCL's functions, only barrier and those like get_global_id exist here. "
    "For others use clang's builtins, such as __builtin_fmaxf."
)


def build(source_path: str | os.PathLike[str], target: str, options: Sequence[str] = ()) -> bytes:
    """`options` go to clang unchecked, and some of clang's load host code: never take them from a file unfiltered."""
    path = Path(source_path)
    if path.suffix.lower() not in _LANGUAGE_OPTIONS:
        raise BadInputError(f"{path}: cannot build this; a source file ends in {', '.join(SOURCE_SUFFIXES)}")
    target_named(target)
    source = read_input(path)
    command = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target.strip().lower()}"]
    command += [*_LANGUAGE_OPTIONS[path.suffix.lower()], *options]
    inputs = _toolchain_version(path), command, _OPENCL_HEADER.read_bytes(), path.name, source
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if includes_other_files(path):  # the key does not cover other files
        return _compile_and_link(path, command)
    return cached(cache_directory() / "kernels", key, lambda: _compile_and_link(path, command))


def includes_other_files(path: Path) -> bool:
    return path.suffix.lower() in SOURCE_SUFFIXES and bool(_INCLUDES_A_FILE.search(read_input(path)))


def _toolchain_version(path: Path) -> str:
    import importlib.metadata  # only a source file pays for this

    try:
        return importlib.metadata.version("ziglang")
    except importlib.metadata.PackageNotFoundError:
        raise BadInputError(
            f"building {path} needs clang: install difftest with its extra, as in pip install '.[build]'"
        ) from None


def _compile_and_link(path: Path, command: list[str]) -> bytes:
    source = path.resolve()
    # Line tables name files from the source's folder, so that the code object is the same wherever it is built.
    command = [*command, "-fdebug-compilation-dir=.", f"-fdebug-prefix-map={source.parent}=."]
    with tempfile.TemporaryDirectory() as folder:
        _run_tool(path, folder, "clang", *command, f"-I{source.parent}", "-c", str(source), "-o", "kernel.o")
        _run_tool(path, folder, "ld.lld", "-shared", "--no-undefined", "kernel.o", "-o", "kernel.hsaco")
        return Path(folder, "kernel.hsaco").read_bytes()


def _run_tool(path: Path, folder: str, tool: str, *arguments: str) -> None:
    # Run from an empty folder, so that `-m` cannot pick up a ziglang.py that came with the workload.
    command = [sys.executable, "-m", "ziglang", tool, *arguments]
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BadInputError(f"{path}: {tool} did not finish in {_TIMEOUT_SECONDS} seconds") from None
    except ValueError as error:
        raise BadInputError(f"{path}: cannot pass its target and options to {tool}: {error}") from error
    if result.returncode:
        diagnostics = "\n".join(result.stderr.strip().splitlines()[:_DIAGNOSTIC_LINES])
        is_undeclared = path.suffix.lower() == ".cl" and "undeclared identifier" in diagnostics
        raise BadInputError(f"{path} does not build:\n{diagnostics}" + _NO_LIBRARY * is_undeclared)


def load_code(path: str | os.PathLike[str], target: str | None, options: Sequence[str] = ()) -> CodeObject:
    """Loads a code object or bundle, or builds a source file."""
    if Path(path).suffix.lower() not in SOURCE_SUFFIXES:
        return load_code_object(path, target)
    if target is None:
        raise BadInputError(f'building {Path(path).name} needs a target, such as target = "gfx942" or --target gfx942')
    return CodeObject(build(path, target, options), str(path))
