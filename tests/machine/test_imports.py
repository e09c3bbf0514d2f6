import subprocess
import sys

import pytest

from tests.test_docs import ROOT

TRACE = "traces/format-1.arrow"
LAUNCH = "difftest.launch(difftest.load_workload('corpus/gemm/gemm.toml'), hazards={})"


@pytest.mark.parametrize(
    ("work", "needless"),
    [
        (f"assert main(['show', '{TRACE}']) == 0", ["llvmlite"]),
        (f"assert main(['compare', '{TRACE}', '{TRACE}']) == 0", ["llvmlite"]),
        (LAUNCH.format(False), ["pyarrow", "difftest.hazards"]),
        (LAUNCH.format(True), ["pyarrow"]),
        ("assert main(['replay', 'corpus/tensilelite/library', '--shape', 'small']) == 0", ["pyarrow"]),
    ],
)
def test_work_imports_only_what_it_needs(work, needless):
    script = (
        f"import sys, difftest; from difftest.cli.main import main; {work}; assert not sys.modules.keys() & {needless}"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_command_leaves_after_the_exit_handlers_with_its_status_and_output():
    script = """
import atexit, difftest.__main__
from difftest.cli import main
main.main = lambda: atexit.register(print, "tidied", end="") and 3
difftest.__main__.main()
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (3, "tidied", "")
