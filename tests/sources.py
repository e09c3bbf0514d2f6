"""Where the kernels of tests and benchmarks come from. If a machine lacks one, `SkipTest` says what it needs."""

import hashlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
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


def compiled_by_triton(name, target, along_with=()):
    """Compiles a variant from kernels/triton_build.py, once for all runs.

    The variants in `along_with` are compiled by the same process, which saves starting Triton for each.
    """
    require_triton()
    sources = b"".join(path.read_bytes() for path in sorted(KERNELS.glob("triton_*.py")))
    key = hashlib.sha256(sources + importlib.metadata.version("triton").encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("difftest-tests") / f"triton-{key}"
    stems = {each: folder / f"{each}.{target}" for each in (name, *along_with)}
    missing = [(each, target, stem) for each, stem in stems.items() if not Path(f"{stem}.json").exists()]
    if missing:
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"TRITON_CACHE_DIR": scratch, "TRITON_DISABLE_LINE_INFO": "1"}
            command = [sys.executable, "-B", KERNELS / "triton_build.py", *itertools.chain(*missing)]
            subprocess.run(command, env=environment, check=True)
    return TritonKernel(Path(f"{stems[name]}.hsaco"), **json.loads(Path(f"{stems[name]}.json").read_text()))
