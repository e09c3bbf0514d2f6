"""Builds a code object: from assembly, OpenCL C or LLVM IR with the `ziglang` package, and from HIP with ROCm."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from difftest.codeobject.code_file import CodeFile, Container
from difftest.codeobject.kernel import CodeObject
from difftest.codeobject.rewrite import relabelled
from difftest.errors import BadInputError
from difftest.files import file_stamp, read_input
from difftest.isa.targets import target_named
from difftest.jit.cache import cache_directory, cached
from difftest.wording import printable
from difftest.workload import landlock
from difftest.workload.hip import find_rocm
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
    ".hip": ("-x", "hip", "-O3", "-gline-tables-only", "--cuda-device-only", "--no-gpu-bundle-output", "-cuid=0"),
}
SOURCE_SUFFIXES = tuple(_LANGUAGE_OPTIONS)

_Command = Sequence[Path | str]
_Runner = Callable[[str, _Command], bytes]  # takes the name of a tool too, and gives what it printed

_SYSTEM_HEADERS = Path("/usr/include"), Path("/usr/local/include")
_TIMEOUT_SECONDS = 300
_DIAGNOSTIC_LINES = 20
_REMEDIES = {
    "undeclared identifier '__AMDGCN_WAVEFRONT_SIZE": "These HIP headers are older than this clang. "
    "Set HIP_CLANG_PATH to the folder of the clang++ that came with them.",
    r"\.cl:.*undeclared identifier": "Of OpenCL's functions, only barrier, printf and those like get_global_id exist "
    "here. For others use clang's builtins, such as __builtin_fmaxf.",
    "zig: error: invalid target ID 'gfx12(50-strict|-5-generic)'": "This clang is older than the target, so only "
    "assembly builds. Give a code object that a newer compiler made.",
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
    record = target_named(target)
    if record.assembled_as and path.suffix.lower() == ".s":
        relative = target.strip().lower().replace(record.name, record.assembled_as)
        return relabelled(build(path, relative, options, reach), record)
    includes = includes_of(reach.checked(path) if reach else path, reach)
    gpu, suffix = target.strip().lower(), path.suffix.lower()
    if suffix == ".hip":
        return _build_hip(path, [f"--offload-arch={gpu}", *_LANGUAGE_OPTIONS[suffix], *options], includes, reach)
    command = ["--target=amdgcn-amd-amdhsa", f"-mcpu={gpu}", *_LANGUAGE_OPTIONS[suffix], *options]
    if suffix == ".cl":  # where printf's buffer is among the hidden arguments
        command.append(f"-D__PRINTF_ARGUMENT={3 if '-mcode-object-version=4' in options else 9}")
    zig, version = _toolchain(path)
    make = partial(_compile_and_link, zig, path, command, _readable(path, includes, reach))
    if includes.files or not includes.are_all_known:  # the key does not cover other files
        return make()
    return _cached(
        make, version, command, _OPENCL_HEADER.read_bytes(), path.name, read_input(path), reach and reach.named
    )


def _cached(make: Callable[[], bytes], *inputs: object) -> bytes:
    return cached(cache_directory() / "kernels", hashlib.sha256(repr(inputs).encode()).hexdigest(), make)


def _build_hip(path: Path, options: list[str], includes: Includes, reach: Reach | None) -> bytes:
    """It is known by its preprocessed text, which covers every header."""
    rocm = find_rocm(path)
    command = [*rocm.options, *options, *_source_options(path), f"-fmacro-prefix-map={path.resolve().parent}/="]
    with _workshop(path, _readable(path, includes, reach), rocm.files) as (run, folder):

        def make() -> bytes:
            run("clang", [rocm.clang, *command, "-c", "-o", "kernel.hsaco"])
            return (folder / "kernel.hsaco").read_bytes()

        text = run("clang", [rocm.clang, *command, "-E"])
        if re.search(rb"\.(incbin|include)\b(?!\()", text):  # the assembler reads those
            return make()
        return _cached(make, command, text, list(map(file_stamp, [rocm.clang, *sorted(rocm.bitcode.glob("*.bc"))])))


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


def _readable(path: Path, includes: Includes, reach: Reach | None) -> list[Path] | None:
    """What the compiler is kept to, where it can be."""
    if not reach:
        return None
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
    with _workshop(path, readable, [zig.parent]) as (run, folder):
        run("clang", [zig, "clang", *command, *_source_options(path), "-c", "-o", "kernel.o"])
        run("ld.lld", [zig, "ld.lld", "-shared", "--no-undefined", "kernel.o", "-o", "kernel.hsaco"])
        return (folder / "kernel.hsaco").read_bytes()


def _source_options(path: Path) -> list[str]:
    """Line tables name files from the source's folder, so that the code object is the same wherever it is built."""
    source = path.resolve()
    return ["-fdebug-compilation-dir=.", f"-fdebug-prefix-map={source.parent}=.", f"-I{source.parent}", str(source)]


@contextmanager
def _workshop(path: Path, readable: list[Path] | None, tools: list[Path]) -> Iterator[tuple[_Runner, Path]]:
    """An empty folder, and a way to run tools there that keeps them to what is readable."""
    with (
        tempfile.TemporaryDirectory(prefix="difftest-") as folder,
        landlock.reading_only([*readable, *tools, Path(folder)]) if readable else nullcontext() as restrict,
    ):
        yield partial(_run_tool, path, folder, restrict), Path(folder)


def _run_tool(path: Path, folder: str, restrict: Callable[[], None] | None, tool: str, command: _Command) -> bytes:
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            preexec_fn=restrict,
        )
    except subprocess.TimeoutExpired:
        raise BadInputError(f"{path}: {tool} did not finish in {_TIMEOUT_SECONDS} seconds") from None
    except ValueError as error:
        raise BadInputError(f"{path}: cannot pass its target and options to {tool}: {error}") from error
    if result.returncode:
        named = str(path.resolve())
        diagnostics = os.fsdecode(result.stderr).replace(named, printable(named)).strip()
        remedies = [remedy for symptom, remedy in _REMEDIES.items() if re.search(symptom, diagnostics)]
        raise BadInputError(f"{path} does not build:", *diagnostics.split("\n")[:_DIAGNOSTIC_LINES], *remedies)
    return result.stdout


def load_code(
    path: str | os.PathLike[str], target: str | None, options: Sequence[str] = (), reach: Reach | None = None
) -> CodeFile:
    """Loads what is already built, or builds a source file."""
    if not is_source(Path(path)):
        return Container(path).open(target)
    if target is None:
        raise BadInputError(f'building {Path(path).name} needs a target, such as target = "gfx942" or --target gfx942')
    return CodeFile(str(path), {1: CodeObject(build(path, target, options, reach), str(path))})
