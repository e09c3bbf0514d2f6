"""`benchmarks.suites`: how it grades cases, and a small sample of a real suite."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.app import rocm

# It speaks as a googletest program does.
SUITE = """#!/bin/sh
if [ "$1" = --gtest_list_tests ]; then
  echo Some.; printf '  %s\\n' crashes launches spins fails skips idles DISABLED_case launches_last; exit
fi
for case in $(echo "${{2#*=}}" | tr : ' '); do
  echo "$case" >> {log}
  echo "[ RUN      ] $case"; word='      OK'
  case $case in
    *crashes) kill -SEGV $$ ;;
    *launches*) {program} ;;
    *spins) while :; do :; done ;;
    *fails) word=' FAILED ' ;;
    *skips) word=' SKIPPED' ;;
  esac
  echo "[ $word ] $case (0 ms)"
done
"""


def suites(*options):
    """Returns the table's first row, and the lines below it."""
    command = [sys.executable, "-m", "benchmarks.suites", "--target", "gfx942", *map(str, options)]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert not run.stderr
    names, _, row, _, *remarks = run.stdout.splitlines()
    assert run.returncode == bool(remarks)
    return dict(zip(*(each.strip("| ").split(" | ") for each in (names, row)), strict=True)), remarks


def test_each_case_is_graded_by_itself_and_runs_once(built, tmp_path):
    (program := tmp_path / "usr/libexec/rocm/librocprim-tests/test_some").parent.mkdir(parents=True)
    program.write_text(SUITE.format(program=built("examples/hip/smooth.hip", "gfx942"), log=tmp_path / "log"))
    program.chmod(0o755)
    expected = {"Drawn": 7, "Passed": 2, "Failed": 2, "Skipped": 1, "No kernel": 1, "Out of time": 1, "Dispatches": 4}
    for _ in range(2):
        row, remarks = suites("--root", tmp_path, "--results", tmp_path / "results", "--seconds", 6)
        assert {name: int(row[name]) for name in expected} == expected
        assert [line.split()[-1] for line in remarks] == ["Some.crashes", "Some.fails"]
        assert len((tmp_path / "log").read_text().split()) == 7


def test_a_sample_of_hipsparselts_own_tests_passes(tmp_path):
    if not (rocm.ROOT / "usr/bin/hipsparselt-test").exists():
        pytest.skip("needs hipsparselt-tests unpacked in the folder that DIFFTEST_ROCM names")
    folders = [rocm.LIBRARIES / name for name in ("", "openblas-pthread", "blas", "lapack", "blis-openmp")]
    launcher = ["env", "AMD_COMGR_CACHE=0", f"ROCSPARSELT_TENSILE_LIBPATH={rocm.LIBRARIES}/hipsparselt/library"]
    launcher += [str(rocm.LOADER), "--library-path", ":".join(map(str, folders))]
    options = "--root", rocm.ROOT, "--launcher", shlex.join(launcher), "--results", tmp_path, "--seconds", 100
    row, remarks = suites("hipsparselt", "--size", 12, *options)
    assert (row["Passed"], remarks) == ("12", [])
