import os
import subprocess
import sys
from pathlib import Path

import pytest

from difftest.jit.cache import cached, code_folder
from difftest.semantics.catalog import definitions
from difftest.semantics.registry import REASONS

GEMM = Path(__file__).parents[2] / "corpus" / "gemm" / "gemm.toml"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_code_is_kept_for_its_own_host_and_name(folder):
    assert cached(code_folder("host"), "name", lambda: b"first") == b"first"
    assert cached(code_folder("host"), "name", lambda: b"second") == b"first"
    assert cached(code_folder("other"), "name", lambda: b"third") == b"third"
    assert cached(code_folder("host"), "other", lambda: b"fourth") == b"fourth"
    assert not folder.stat().st_mode & 0o077


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_damaged_code_is_rebuilt(folder, damage):
    cached(code_folder("host"), "name", lambda: b"first")
    [path] = folder.glob("*/name")
    path.write_bytes(damage(path.read_bytes()))
    assert cached(code_folder("host"), "name", lambda: b"second") == b"second"


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    cached(code_folder("host"), "name", lambda: b"first")
    next(folder.iterdir()).chmod(0o777)
    assert cached(code_folder("host"), "name", lambda: b"second") == b"second"


def test_a_cache_that_cannot_be_written_is_bypassed(folder):
    folder.write_text("a file is in the way")
    assert cached(code_folder("host"), "name", lambda: b"first") == b"first"


def test_eight_processes_share_one_empty_cache(folder):
    command = [sys.executable, "-m", "difftest", "run", GEMM, "--no-hazards"]
    processes = [subprocess.Popen(command, env=os.environ, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0].split(":")[0] for process in processes] == ["agree"] * 8


def test_a_second_process_has_the_same_facts_without_importing_the_semantics(folder):
    program = """
import sys
from difftest.semantics.catalog import facts_of
print([facts_of(name) for name in sys.argv[1:]])
print("difftest.semantics.alu.comparison" in sys.modules)
"""
    command = [sys.executable, "-c", program, *definitions(), *REASONS, "v_unheard_of_f32"]
    first, second = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert first[0] == second[0] and (first[1], second[1]) == ("True", "False")
