"""Pipes, the standard output, and names that are not plain text."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import TRACES

pytestmark = pytest.mark.usefixtures("workloads")


def shell(line):
    line = line.replace("difftest", f"{shlex.quote(sys.executable)} -m difftest", 1)
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True)


@pytest.mark.parametrize("ending", ["/dev/stdout >> ci.log", "/dev/fd/3 3>> ci.log", "ci.log >> ci.log"])
def test_a_report_is_added_to_a_log(ending):
    Path("ci.log").write_text("earlier\n")
    assert shell(f"difftest run good.toml --json {ending}").returncode == 0
    first, rest = Path("ci.log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["verdict"]) == ("earlier", "agree")


def test_a_report_has_a_pipe_to_itself():
    result = shell("difftest run wrong.toml --json /dev/stdout")
    assert (json.loads(result.stdout)["verdict"], result.stderr[:8]) == ("diverge", "diverge:")


def test_a_private_report_stays_private(command):
    Path("r.json").touch(0o600)
    command("run good.toml --json r.json")
    assert Path("r.json").stat().st_mode & 0o777 == 0o600


def test_json_lines_need_no_name(command):
    shutil.copy(TRACES / "format-1.jsonl", "capture.txt")
    shutil.copy(TRACES / "format-1.arrow", "t.arrow")
    expected = command("compare t.arrow capture.txt").splitlines()[0]
    assert shell("cat capture.txt | difftest compare t.arrow /dev/stdin").stdout.splitlines()[0] == expected
    assert "only JSON Lines can come through a pipe" in shell("difftest show <(cat t.arrow)").stderr


def test_a_newline_in_a_name_is_spelt_out(command):
    Path("a\nb").mkdir()
    shutil.copy("unchecked.toml", "a\nb")
    assert command("run 'a\nb/none.toml'", 2) == "error: cannot read a\\nb/none.toml: No such file or directory\n"
    Path("a\nb/exchange.cl").write_text("nonsense")
    printed = command("run 'a\nb/unchecked.toml'", 2)
    assert "a\nb" not in printed and "does not build:\n" in printed


def test_a_folder_whose_name_is_not_utf8_works(command):
    folder = os.fsdecode(b"caf\xe9")
    Path(folder).mkdir()
    for name in "good.toml", "exchange.cl", "out.npy":
        shutil.copy(name, folder)
    for trace in "t.arrow", "t.parquet":
        command(f"run {folder}/good.toml --trace {folder}/{trace} --json r.json --html r.html --junit r.xml")
    assert json.loads(Path("r.json").read_text())["sides"] == ["caf\\udce9/good.toml"]
    command(f"compare {folder}/t.arrow {folder}/t.parquet")
    for _ in range(2):
        command(f"check {folder} --jobs 1 --results {folder}/r.parquet --resume --html r.html")
