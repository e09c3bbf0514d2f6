"""Collects workload manifests as tests. pytest imports this in every run, so all real work is imported late."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("difftest", "AMD GPU workloads")
    group.addoption("--difftest-html", metavar="DIR", type=Path, help="Write a page for each workload that fails.")
    group.addoption("--difftest-hazards", action="store_true", default=True, help="Check for hazards (the default).")
    group.addoption("--difftest-no-hazards", action="store_false", dest="difftest_hazards", help="Do not.")
    group.addoption(
        "--difftest-allow", metavar="KIND[:KERNEL]", action="append", default=[], help="Do not fail for such findings."
    )
    parser.addini("difftest_known_failures", "A file of the workloads that are expected to fail.", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "difftest: a workload manifest, run on the AMD GPU emulator")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".toml":
        return None
    from difftest.workload.discovery import is_plainly_manifest

    if not is_plainly_manifest(file_path):
        return None
    from difftest.pytest_items import Manifest

    return Manifest.from_parent(parent, path=file_path)
