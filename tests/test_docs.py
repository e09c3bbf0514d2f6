"""Runs the snippets of each page in order, in a scratch copy of the checkout.

A comment on the line before a block changes that:

    <!-- needs: a GPU -->    it is not run; see NEEDS for the reasons
    <!-- file: NAME -->      it is saved for later blocks
    <!-- exits: 1 -->        its commands end with that status; `# exits 1` says so of one command
    <!-- excerpt -->         it must be a quotation from the package, or from the tests of its semantics

The output in a console block must appear, with `...` for any text, and its verdict gives the status.
Installing, and running this very suite, are left to .ci/run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from textwrap import dedent

import pytest

from difftest.analysis.verdict import EXIT_STATUS
from difftest.cli.examples import EXAMPLES
from difftest.cli.main import COMMANDS, main
from difftest.semantics.faults import FAULTS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {"a GPU", "outside files", "the network"}
BLOCK = re.compile(r"^(?: *<!-- *(\w+):? *([^\n]*?) *-->\n)? *```(\w*)\n(.*?)^ *```", re.M | re.S)
SET_UP = re.compile(r"python3? -m venv |pip install |(\w+=\S+ )*pytest( -\w( auto)?)*( tests\S*)*$")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("corpus", "traces", "examples", "adapters"):
        if (ROOT / name).exists():
            shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "difftest.pytest_plugin")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    faults = set(FAULTS)
    yield
    for name in set(FAULTS) - faults:
        del FAULTS[name]


def commands_of(language, text):
    """Each with the lines that it is shown to print."""
    text = re.sub(r"\\\n|(?<=&&)\n", " ", text)
    if language == "console":
        entries = [entry.splitlines() for entry in re.split(r"^\$ ", text, flags=re.M)[1:]]
    else:
        entries = [[line] for line in text.splitlines() if line.strip() and not line.startswith("#")]
    for line, *shown in entries:
        for command in line.split("&&"):
            yield command.strip().removeprefix(".venv/bin/"), shown


def execute(command, capfd):
    if command.startswith("difftest ") and not re.search(r"[|>;$*]", command):  # a new process would be slow
        status = main(shlex.split(command, comments=True)[1:])
    else:
        status = subprocess.run(command, shell=True).returncode
    return status, "".join(capfd.readouterr())


def check_command(command, shown, status, capfd):
    if SET_UP.match(command.partition("#")[0].strip()):
        assert all((ROOT / word.partition("::")[0]).exists() for word in command.split() if word.startswith("tests"))
        return
    stated = re.search(r"# exits (\d+)", command)
    status = int(stated[1]) if stated else EXIT_STATUS.get("".join(shown[:1]).partition(":")[0], status)
    returned, printed = execute(command, capfd)
    assert returned == status, f"{command}\n{printed}"
    for line in shown:
        pieces = (re.escape(" ".join(piece.split())) for piece in re.split(r"\.\.\.|…|[\d.]+ s\b", line))
        assert re.search(".*".join(pieces), " ".join(printed.split())), f"{command} does not print {line!r}:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_snippet_runs(page, checkout, capfd):
    namespace = {}
    for mark, argument, language, indented in BLOCK.findall(page.read_text()):
        text = dedent(indented)
        if mark == "needs":
            assert argument in NEEDS
        elif mark == "file":
            Path(argument).write_text(text)
        elif mark == "excerpt":
            sources = [*ROOT.glob("difftest/**/*.py"), *ROOT.glob("tests/semantics/**/*.py")]
            assert any(text in path.read_text() for path in sources), text
        elif language == "python":
            exec(compile(text, f"a snippet of {page.name}", "exec"), namespace)
        elif language in ("sh", "console"):
            for command, shown in commands_of(language, text):
                check_command(command, shown, int(argument) if mark == "exits" else 0, capfd)
        elif language == "toml":
            tomllib.loads(text)
        else:
            assert language in ("", "text", "json", "sql", "c", "asm"), "sql runs in tests/trace/test_queries.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in (re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings), target


def test_the_examples_in_the_help_run(checkout, capfd):
    for name in COMMANDS:
        _, printed = execute(f"difftest {name} --help", capfd)
        assert ("Examples:" in printed) == (name != "faults"), name
        for arguments in EXAMPLES.get(name, ()):
            if "/opt/" not in arguments:
                status, printed = execute(f"difftest {name} {arguments}" + " --jobs 1" * (name == "check"), capfd)
                assert status in (0, 1), printed
