"""Where the kernels of tests and benchmarks come from. If a machine lacks one, `SkipTest` says what it needs."""

import hashlib
import importlib.metadata
import importlib.util
import json
from pathlib import Path
from typing import NamedTuple
from unittest import SkipTest

import platformdirs

KERNELS = Path(__file__).resolve().parent / "kernels"


class TritonKernel(NamedTuple):
    """Triton appends two scratch pointers to a kernel's arguments. Pass null for both."""

    path: Path
    name: str  # of the kernel in the code object
    threads: int  # in a workgroup
    lds: int  # dynamic LDS bytes
    cluster: int  # workgroups in a cluster, along x


def shared_folder():
    """The folder of third-party kernels that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        raise SkipTest("needs the hipBLASLt libraries in ../shared/data")
    return folder


def require_triton():
    if importlib.util.find_spec("triton") is None:
        raise SkipTest("needs triton")


def compiled_by_triton(name, target, has_lines=False):
    """Compiles a variant from kernels/triton_build.py, once for all runs."""
    require_triton()
    sources = b"".join(path.read_bytes() for path in sorted(KERNELS.glob("triton_*.py")))
    key = hashlib.sha256(sources + importlib.metadata.version("triton").encode()).hexdigest()[:16]
    stem = platformdirs.user_cache_path("difftest-tests") / f"triton-{key}" / f"{name}.{target}.{has_lines:d}"
    if not Path(f"{stem}.json").exists():
        from tests.kernels.triton_build import write_variant

        write_variant(name, target, has_lines, stem)
    return TritonKernel(Path(f"{stem}.hsaco"), **json.loads(Path(f"{stem}.json").read_text()))
