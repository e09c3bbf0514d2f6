"""Fixtures for what a machine may lack. Under DIFFTEST_NO_SKIPS=1, as in CI, a skip is a failure."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DIFFTEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"skipped under DIFFTEST_NO_SKIPS: {report.longrepr[-1]}"
    return report
