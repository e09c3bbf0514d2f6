"""The Python interface."""

import ast
import html
import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.cli.main import COMMANDS
from difftest.cli.waiting import spinning

ROOT = Path(__file__).resolve().parents[2]


def test_every_public_name_exists_is_typed_and_is_documented():
    stub = ast.parse(Path(difftest.__file__).with_suffix(".pyi").read_text())
    typed = {node.asname for node in ast.walk(stub) if isinstance(node, ast.alias)}
    manual = (ROOT / "docs" / "python.md").read_text()
    for name in difftest.__all__:
        assert getattr(difftest, name) is not None
        assert name in typed
        assert f"`{name}" in manual, name


def test_every_command_has_a_function():
    assert set(COMMANDS) - set(difftest.__all__) == {"faults"}


@pytest.mark.parametrize("name", ["wrong", "wild", "unchecked"])
def test_the_assertion_fails_with_the_report_unless_something_agreed(workloads, name):
    difftest.assert_agrees(difftest.run("good.toml"))
    verdict = difftest.run(f"{name}.toml")
    assert difftest.run("good.toml") and not verdict
    with pytest.raises(AssertionError) as failure:
        difftest.assert_agrees(verdict)
    assert str(failure.value) == difftest.render(verdict)
    assert verdict.summary in " ".join(str(failure.value).split())


def test_an_expectation_is_a_copy_and_poisons_its_buffer(workloads):
    out = workloads.copy()
    kernel = difftest.load("exchange.cl", "gfx1250")["exchange"]
    workload = kernel.workload(workgroups=1, workgroup_size=64, args=[np.arange(128, dtype=np.int32), out])
    difftest.expect(workload, "arg1", out)
    (check,) = difftest.run(workload).outputs
    assert (check.wrong, check.poisoned) == (64, 64)
    for words, arguments in {"no buffer": ("c", out), "shape": ("arg1", 0), "cannot hold": ("arg1", out + 0.5)}.items():
        with pytest.raises(difftest.BadInputError, match=words):
            difftest.expect(workload, *arguments)


def test_a_notebook_shows_the_page(workloads):
    verdict = difftest.run("wrong.toml")
    bundle = verdict._repr_mimebundle_(include=None, exclude=None)
    assert bundle["text/plain"] == difftest.render(verdict)
    assert html.unescape(bundle["text/html"].split('srcdoc="')[1].split('"')[0]) == difftest.render(verdict, "html")


def test_a_mistyped_key_gets_a_suggestion(workloads, command):
    Path("good.toml").write_text(Path("good.toml").read_text().replace("workgroups", "work_groups"))
    assert "did you mean workgroups?" in command("run good.toml", 2)


def test_completion_knows_the_commands_and_their_options(tmp_path, command):
    command(f"--install-completion --shell bash --output {tmp_path / 'difftest.bash'}")
    assert "--known-failures" in (tmp_path / "difftest.bash").read_text()


def test_a_long_command_shows_that_it_is_alive_and_leaves_no_mark(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with spinning():
        pass
    assert capsys.readouterr().err == ""
    with spinning():
        time.sleep(1.5)
    assert re.fullmatch(r"(\r. working, \d+ s)+\r\x1b\[K", capsys.readouterr().err)


def test_a_drafted_manifest_runs_and_replaces_nothing(workloads, command):
    command("init exchange.cl --target gfx942 --output drafts/exchange.toml")
    assert "DIFFTEST_READ" in Path("drafts/exchange.toml").read_text()
    Path(".difftest-root").touch()
    assert command("run drafts/exchange.toml").startswith("ran: ")
    assert "exists" in command("init exchange.cl --target gfx942 --output good.toml", 2)
    assert "it has exchange" in command("init exchange.cl --target gfx942 --kernel exchang", 2)


def test_a_draft_gives_each_local_pointer_lds_of_its_own(tmp_path):
    (tmp_path / "k.cl").write_text("""
        kernel void k(global float *out, local float *a, local float *b) {
          volatile local float own[64];
          size_t i = get_local_id(0);
          own[i] = 1, a[i] = 20, b[i] = 300;
          barrier(CLK_LOCAL_MEM_FENCE);
          out[i] = own[63 - i] + a[63 - i] + b[63 - i];
        }""")
    (tmp_path / "k.toml").write_text(difftest.init(tmp_path / "k.cl", target="gfx942", folder=tmp_path))
    difftest.launch(workload := difftest.load_workload(tmp_path / "k.toml"))
    assert (workload.buffers["out"].data[:64] == 321).all()


@pytest.mark.parametrize("side", ["fault:lds-direct-offset", "wrong.toml", "saved", "t.arrow", "function"])
def test_sides_that_are_wrong_alike_do_not_pass(workloads, side):
    def emulator(workload):
        difftest.launch(workload)
        return {name: buffer.data for name, buffer in workload.buffers.items()}

    difftest.run("wrong.toml", save="saved", trace="t.arrow")
    verdict = difftest.bisect("wrong.toml", emulator if side == "function" else side)
    assert (verdict.exit_status, verdict.divergence) == (1, None)
    assert verdict.summary.startswith("out is wrong in") and "The other side is no different" in verdict.summary


def test_the_other_builds_expectation_counts_too(workloads, command):
    Path("bare.toml").write_text(Path("unchecked.toml").read_text() + 'options = ["-DSHIFT=2"]')
    assert "next: difftest bisect wrong.toml" in command("bisect bare.toml --against wrong.toml", 1)
    assert "no divergence to reduce" in command("reduce wrong.toml --against bare.toml", 1)
