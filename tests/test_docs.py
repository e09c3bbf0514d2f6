"""Runs the snippets of each page in order, in a scratch copy of the checkout.

A comment on the line before a block changes that:

    <!-- needs: a GPU -->    it is not run; see NEEDS for the reasons
    <!-- file: NAME -->      it is saved for later blocks; a new kind of side joins the package
    <!-- exits: 1 -->        its commands end with that status; `# exits 1` says so of one command
    <!-- printed -->         it is what the Python block before it prints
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

from difftest.bisection import sides
from difftest.bisection.side import Side
from difftest.cli.examples import EXAMPLES
from difftest.cli.main import COMMANDS, main
from difftest.report.record import EXIT_STATUS
from difftest.semantics.faults import FAULTS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "corpus/README.md", ROOT / "reports/README.md"]
FOR_DEVELOPERS = {"python.md"}  # it opens with a map of what follows
MANUAL = [page for page in PAGES if page.name not in FOR_DEVELOPERS]
# Those of the glossary's words that have no everyday sense in these pages.
OUR_WORDS = ("workload", "manifest", "executor", "probe", "fault model", "poison", "sweep", "shard", "epoch")
SIDES = "difftest/bisection/sides"
NEEDS = {"a GPU", "outside files", "the network"}
BLOCK = re.compile(r"^(?: *<!-- *(\w+):? *([^\n]*?) *-->\n)? *```(\w*)\n(.*?)^ *```", re.M | re.S)
SET_UP = re.compile(
    r"python3? -m venv |\. \.venv/bin/activate$|pip install |(\w+=\S+ )*pytest( -\w( auto)?)*( tests\S*)*$"
)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("corpus", "traces", "examples", "adapters", "reports"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "difftest.pytest_plugin")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    (tmp_path / SIDES).mkdir(parents=True)
    monkeypatch.setattr(sides, "__path__", [*sides.__path__, str(tmp_path / SIDES)])
    faults = set(FAULTS)
    yield
    for path in (tmp_path / SIDES).glob("*.py"):
        module = sys.modules.pop(f"{sides.__name__}.{path.stem}")
        Side.kinds[:] = [kind for kind in Side.kinds if kind.__module__ != module.__name__]
    for name in set(FAULTS) - faults:
        del FAULTS[name]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page).lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def links_of(page):
    """Each as the file that it leads to, and the anchor there."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def commands_of(language, text):
    """Each with the lines that it is shown to print."""
    text = re.sub(r"\\\n|(?<=&&)\n", " ", text)
    if language == "console":
        entries = [entry.splitlines() for entry in re.split(r"^\$ ", text, flags=re.M)[1:]]
    else:
        entries = [[line] for line in text.splitlines() if line.strip() and not line.startswith("#")]
    for line, *shown in entries:
        for command in line.split("&&"):
            yield command.strip(), shown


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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_snippet_runs(page, checkout, capfd, monkeypatch, request):
    if "hipcc " in page.read_text():
        monkeypatch.setenv("PATH", str(request.getfixturevalue("hipcc").parent), prepend=os.pathsep)
    namespace = {}
    for mark, argument, language, indented in BLOCK.findall(page.read_text()):
        text = dedent(indented)
        if mark == "needs":
            assert argument in NEEDS
        elif mark == "file":
            Path(argument).write_text(text)
        elif mark == "printed":
            assert capfd.readouterr().out == text
        elif mark == "excerpt":
            sources = [*ROOT.glob("difftest/**/*.py"), *ROOT.glob("tests/semantics/**/*.py")]
            assert any(text in path.read_text() for path in sources), text
        elif language == "python":
            capfd.readouterr()
            exec(compile(text, f"a snippet of {page.name}", "exec"), namespace)
        elif language in ("sh", "console"):
            for command, shown in commands_of(language, text):
                check_command(command, shown, int(argument) if mark == "exits" else 0, capfd)
        elif language == "toml":
            tomllib.loads(text)
        else:
            assert language in ("", "text", "json", "yaml", "sql", "c", "asm"), "sql runs in trace/test_queries.py"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists(), path
        assert not anchor or anchors_of(path).count(anchor) == 1, f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {path for path, _ in links_of(readme)}


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_every_page_opens_with_an_example_that_is_run(page):
    opening, *_ = page.read_text().split("\n## ")
    assert any(
        mark == "printed" or (language == "console" and mark != "needs" and re.search(r"^\w", text, re.M))
        for mark, _, language, text in BLOCK.findall(opening)
    ), "show a command and its output before the second heading"


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_a_page_that_uses_one_of_our_words_links_to_its_meaning(page):
    title, _, body = prose_of(page).lower().partition("\n")
    sentences = re.sub(r"^[#|].*|`[^`]*`|(?<=\])\([^)]*\)", "", body, flags=re.M)
    linked = " ".join(re.findall(r"\[[^]]*\]", body))
    defined = anchors_of(ROOT / "docs/glossary.md")
    for word in OUR_WORDS:
        assert word.replace(" ", "-") in defined
        if re.search(rf"\b{word}s?\b", sentences) and word not in title and title != "# glossary":
            assert word in linked, f"link the first {word!r} to the glossary"


def test_the_examples_in_the_help_run(checkout, capfd):
    for name in COMMANDS:
        _, printed = execute(f"difftest {name} --help", capfd)
        assert ("Examples:" in printed) == (name != "faults"), name
        for arguments in EXAMPLES.get(name, ()):
            if "/opt/" not in arguments:
                status, printed = execute(f"difftest {name} {arguments}" + " --jobs 1" * (name == "check"), capfd)
                assert status in (0, 1), printed
