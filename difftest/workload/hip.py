"""Finds an installed ROCm, and a clang that suits it, for building HIP sources."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from difftest.errors import BadInputError

_HEADER = "include/hip/hip_runtime.h"
_USUAL_ROOTS = "/opt/rocm", "/usr"
# AMD's own packages, then Debian's, Fedora's and conda's.
_BITCODE = (
    "amdgcn/bitcode",
    "lib/llvm-*/lib/clang/*/amdgcn/bitcode",
    "lib/*/amdgcn/bitcode",
    "lib64/rocm/llvm/lib/clang/*/amdgcn/bitcode",
    "lib/amdgcn/bitcode",
)
_CLANG_FOLDERS = "lib/llvm/bin", "llvm/bin", "lib64/rocm/llvm/bin"
_SYSTEM_LIBRARIES = "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"


class Rocm(NamedTuple):
    root: Path
    bitcode: Path  # the folder of the device libraries
    clang: Path

    @property
    def options(self) -> list[str]:
        return [f"--rocm-path={self.root}", f"--rocm-device-lib-path={self.bitcode}"]

    @property
    def files(self) -> list[Path]:
        """What a build reads of the installation. This clang loads shared libraries, and starts its own linker."""
        folders = [self.root / name for name in ("include", "lib", "share/hip", "bin/.hipVersion")]
        prefix = self.clang.resolve().parents[1]
        return [*folders, self.bitcode, prefix / "bin", prefix / "lib", *map(Path, _SYSTEM_LIBRARIES)]


def find_rocm(source: Path) -> Rocm:
    roots = list(dict.fromkeys(_roots()))
    if not (root := next((each for each in roots if (each / _HEADER).is_file()), None)):
        raise BadInputError(
            f"building {source} needs HIP's headers, and there is no {_HEADER} in {' or '.join(map(str, roots))}. "
            "Install ROCm, or set ROCM_PATH to its folder"
        )
    named = [Path(name).absolute() for name in filter(None, [os.environ.get("HIP_DEVICE_LIB_PATH")])]
    folders = named or [folder for pattern in _BITCODE for folder in sorted(root.glob(pattern), reverse=True)]
    if not (bitcode := next((each for each in folders if (each / "ockl.bc").is_file()), None)):
        raise BadInputError(
            f"building {source} needs ROCm's device libraries, and {(named or [root])[0]} has no ockl.bc. "
            "Install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to its folder"
        )
    if not (clang := next(filter(None, map(shutil.which, _clangs(root, bitcode))), None)):
        raise BadInputError(f"building {source} needs clang++; install it, or set HIP_CLANG_PATH to its folder")
    return Rocm(root, bitcode, Path(clang).absolute())


def _roots() -> Iterator[Path]:
    if named := os.environ.get("ROCM_PATH"):
        yield Path(named).absolute()
        return
    if hipcc := shutil.which("hipcc"):
        yield Path(hipcc).resolve().parent.parent
    yield from map(Path, _USUAL_ROOTS)


def _clangs(root: Path, bitcode: Path) -> Iterator[str]:
    """An LLVM cannot read the bitcode of a later one."""
    if named := os.environ.get("HIP_CLANG_PATH"):
        yield f"{named}/clang++"
        return
    yield from (f"{root / folder}/clang++" for folder in _CLANG_FOLDERS)
    if version := re.search(r"/clang/(\d+)/", str(bitcode)):
        yield from (f"clang++-{int(version[1]) + later}" for later in range(4))
    yield "clang++"
