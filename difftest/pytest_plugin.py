"""Collects manifests as tests, and gives tests a GPU. pytest always imports this, so real work is imported late."""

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
    group.addoption("--difftest-target", metavar="GPU", help='Run tests that say device="cuda" on this emulated GPU.')
    group.addoption("--difftest-arithmetic", choices=("exact", "fast"), help="How matrix instructions round.")
    group.addoption("--difftest-all-configs", action="store_true", help="Run and compare all that autotuners list.")
    group.addoption(
        "--difftest-save", metavar="DIR", default="difftest-failures", help="Where failed tests leave their launches."
    )
    parser.addini("difftest_known_failures", "A file of the workloads that are expected to fail.", type="paths")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.difftest_target is not None:
        from difftest.pytest_gpu import GpuPlugin

        early_config.pluginmanager.register(GpuPlugin(early_config), "difftest-gpu")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "difftest(allow, hazards, all_configs): a workload manifest, or a test's options on the emulated GPU"
    )
    if config.getoption("difftest_target") is not None and not config.pluginmanager.has_plugin("difftest-gpu"):
        raise pytest.UsageError("--difftest-target cannot work if a conftest.py loads the plugin; install difftest")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".toml":
        return None
    from difftest.workload.discovery import is_plainly_manifest

    if not is_plainly_manifest(file_path):
        return None
    from difftest.pytest_items import Manifest

    return Manifest.from_parent(parent, path=file_path)
