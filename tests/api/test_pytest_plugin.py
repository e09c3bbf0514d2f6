import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("workloads")

ROOT = Path(__file__).resolve().parents[2]


def run_pytest(*arguments):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    command = [sys.executable, "-m", "pytest", "-p", "difftest.pytest_plugin", "-v", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_each_manifest_is_a_test_whose_failure_is_the_report():
    good, wrong = Path("good.toml").read_text(), Path("wrong.toml").read_text()
    Path("misspelt.toml").write_text(good.replace("[[dispatch]]", "[[dispach]]"))
    Path("mended.toml").write_text(good)
    Path("listed.toml").write_text(wrong)
    Path("other.toml").write_text('[[dispatch]]\nqueue = "mail"\n[buffers]\nsize = 4')
    Path("known.toml").write_text('known = [{ case = "listed.toml", why = "w" }, { case = "mended.toml", why = "w" }]')
    Path("pytest.ini").write_text("[pytest]\ndifftest_known_failures = known.toml")
    output = run_pytest("--difftest-html", "pages").stdout
    lines = [line.split() for line in output.splitlines() if line.endswith("%]")]
    assert {words[0].removesuffix(".toml::workload"): words[1] for words in lines} == {
        **dict.fromkeys(["good", "unchecked"], "PASSED"),
        **dict.fromkeys(["wrong", "wild", "unknown", "misspelt", "mended"], "FAILED"),
        "listed": "XFAIL",
    }
    for words in ("diverge: out is wrong", "unknown field `dispach`", "no output was checked", "listed as a known"):
        assert words in output
    assert "Traceback" not in output
    assert {path.name for path in Path("pages").iterdir()} == {
        f"{name}.toml.html" for name in ("wrong", "wild", "unknown")
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "1 failed"),
        (["--difftest-hazards"], "1 failed"),
        (["--difftest-no-hazards"], "1 passed in"),
        (["--difftest-allow", "race:sum_*"], "1 finding was allowed"),
    ],
)
def test_hazards_fail_unless_they_are_allowed_or_not_checked(options, words):
    shutil.copytree(ROOT / "corpus", "corpus")
    assert words in run_pytest("corpus/hazards/early-barrier/faulty.toml", *options).stdout


def test_a_project_without_manifests_imports_nothing_heavy():
    Path("theirs").mkdir()
    Path("theirs/settings.toml").write_text("answer = 42")
    Path("theirs/test_it.py").write_text(
        "import sys\n"
        "def test_it(): assert not {'numpy', 'msgspec', 'rich', 'llvmlite', 'difftest.api'} & sys.modules.keys()"
    )
    assert "1 passed" in run_pytest("theirs").stdout
