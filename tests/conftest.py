"""Fixtures for what a machine may lack. Under DIFFTEST_NO_SKIPS=1, as in CI, a skip is a failure."""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
KERNELS = Path(__file__).resolve().parent / "kernels"


class TritonKernel(NamedTuple):
    """Triton appends two scratch pointers to a kernel's arguments. Pass null for both."""

    path: Path
    name: str  # of the kernel in the code object
    threads: int  # in a workgroup
    lds: int  # dynamic LDS bytes
    cluster: int  # workgroups in a cluster, along x


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party kernels that lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the hipBLASLt libraries in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def llvm():
    if not shutil.which("llvm-objdump-22"):
        pytest.skip("needs LLVM 22 (llvm-objdump-22 and llvm-mc-22)")


@pytest.fixture(scope="session")
def kernel_sources():
    """The folder of the tests' own kernels."""
    return KERNELS


@pytest.fixture(scope="session")
def triton_kernel():
    """`triton_kernel(name, target)` compiles a variant from kernels/triton_build.py, once for all runs."""
    if importlib.util.find_spec("triton") is None:
        pytest.skip("needs triton")
    sources = b"".join(path.read_bytes() for path in sorted(KERNELS.glob("triton_*.py")))
    key = hashlib.sha256(sources + importlib.metadata.version("triton").encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("difftest-tests") / f"triton-{key}"

    def compiled(name, target):
        stem = folder / f"{name}.{target}"
        facts = Path(f"{stem}.json")
        if not facts.exists():
            with tempfile.TemporaryDirectory() as scratch:
                environment = os.environ | {"TRITON_CACHE_DIR": scratch, "TRITON_DISABLE_LINE_INFO": "1"}
                command = [sys.executable, "-B", KERNELS / "triton_build.py", name, target, stem]
                subprocess.run(command, env=environment, check=True)
        return TritonKernel(Path(f"{stem}.hsaco"), **json.loads(facts.read_text()))

    return compiled


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DIFFTEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"skipped under DIFFTEST_NO_SKIPS: {report.longrepr[-1]}"
    return report
