"""`check` as CI uses it."""

import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

import difftest
from difftest.report.record import CRASHED, Case
from difftest.report.verdict import Verdict
from difftest.sweep import fingerprints
from tools.verdict_schema import render_schema

pytestmark = pytest.mark.usefixtures("workloads")

SCHEMA = Path(__file__).resolve().parents[2] / "docs" / "verdict.schema.json"
WRONG = {"case": "wrong.toml", "why": "a bad shift"}
UNKNOWN = {"case": "unk*", "why": "a new opcode", "status": "unsupported"}


def list_known(*entries):
    tables = ("[[known]]\n" + "".join(f"{key} = {value!r}\n" for key, value in entry.items()) for entry in entries)
    Path("known.toml").write_text("".join(tables))


def names(verdict):
    return [case.name for case in verdict.results]


def test_shards_cover_each_workload_once():
    shards = [difftest.check(".", shard=(part, 3)) for part in (1, 2, 3)]
    assert sorted(name for shard in shards for name in names(shard)) == sorted(map(str, Path().glob("*.toml")))
    assert difftest.check("good.toml", shard=(2, 2)).verdict == "inconclusive"


def test_workers_reach_the_same_verdicts(command):
    command("check good.toml wrong.toml --jobs 2 --json r.json", 1)
    assert [case["status"] for case in json.loads(Path("r.json").read_text())["results"]] == ["passed", "failed"]


def test_resuming_reruns_a_workload_whose_files_changed():
    sweep = difftest.Sweep(results=Path("r.parquet"), resume=True)
    first = difftest.check("good.toml", sweep=sweep)
    assert difftest.check("good.toml", sweep=sweep).results == first.results
    np.save("out.npy", np.zeros(128, np.int32))
    assert (first.verdict, difftest.check("good.toml", sweep=sweep).verdict) == ("agree", "diverge")


def test_resuming_goes_by_contents(monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "_PACKAGE", package := tmp_path / "package")
    package.mkdir()
    sweep, before = difftest.Sweep(results=Path("r.parquet"), resume=True), Path("out.npy").stat()
    (first,) = difftest.check("good.toml", sweep=sweep).results
    Path("out.npy").touch()
    assert difftest.check("good.toml", sweep=sweep).results == (first,)
    (package / "upgrade.py").touch()
    assert difftest.check("good.toml", sweep=sweep).results[0].seconds != first.seconds
    np.save("out.npy", np.zeros(128, np.int32))
    os.utime("out.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert difftest.check("good.toml", sweep=sweep).verdict == "diverge"


def test_linked_folders_are_searched_once():
    for folder in "suite/own", "elsewhere":
        Path(folder).mkdir(parents=True)
        for name in "good.toml", "exchange.cl", "out.npy":
            shutil.copy(name, folder)
    for link, target in {"again": "own", "linked": "../elsewhere", "own/loop": "..", "up": "..", "me": "me"}.items():
        Path("suite", link).symlink_to(target)
    assert names(difftest.check("suite")) == ["suite/linked/good.toml", "suite/own/good.toml"]


def test_what_cannot_run_is_named(command):
    good = Path("good.toml").read_text()
    Path("suite").mkdir()
    assert "suite holds no manifest" in command("check good.toml suite")
    Path("suite/empty.toml").touch()
    assert "Not run: suite/empty.toml" in command("check good.toml suite")
    Path("suite/wide.toml").write_text(good, encoding="utf-16")
    assert "wide.toml, line 1: it is not UTF-8" in command("check suite", 2)
    Path("suite/gone.toml").symlink_to("nowhere")
    assert "cannot read suite/gone.toml" in command("check suite", 2)
    Path("large.toml").write_text(good.replace("workgroup_size = 64", "workgroup_size = 2048"))
    assert "large.toml: cannot launch" in command("check good.toml large.toml --jobs 1", 2)


def test_resuming_does_not_trust_a_source_that_includes_another():
    sweep = difftest.Sweep(results=Path("r.parquet"), resume=True)
    Path("exchange.cl").write_text('#include "shift.h"\n' + Path("exchange.cl").read_text())
    for shift, verdict in ((3, "agree"), (2, "diverge")):
        Path("shift.h").write_text(f"#define SHIFT {shift}\n")
        assert difftest.check("good.toml", sweep=sweep).verdict == verdict


def test_a_broken_manifest_is_not_passed_over_but_other_toml_is(command):
    Path("release.toml").write_text('on = "workflow_dispatch"\nbuffers = 4')
    assert "release.toml" not in names(difftest.check("."))
    Path("broken.toml").write_text("[[dispatch]]\ncode = ")
    assert "broken.toml" in command("check .", 2)


@pytest.mark.parametrize(
    ("entries", "status", "headline"),
    [
        ([WRONG, UNKNOWN], 0, "known failures"),
        ([WRONG | {"reason": "out is wrong"}, UNKNOWN], 0, "known failures"),
        ([WRONG], 3, "unsupported"),
        ([UNKNOWN], 1, "diverge"),
        ([WRONG | {"reason": "fails otherwise"}, UNKNOWN], 1, "diverge"),
        ([WRONG, UNKNOWN | {"status": "failed"}], 3, "unsupported"),
        ([WRONG, UNKNOWN, {"case": "good.toml", "why": "mended since"}], 1, "unexpected pass"),
    ],
)
def test_known_failures_change_the_status_and_never_the_verdict(command, entries, status, headline):
    list_known(*entries)
    line = "check good.toml wrong.toml unknown.toml --jobs 1 --known-failures known.toml --json r.json --junit r.xml"
    assert command(line, status).startswith(f"{headline}: ")
    report, suite = json.loads(Path("r.json").read_text()), ElementTree.parse("r.xml").getroot()[0]
    assert (report["verdict"], report["cases"]["failed"], report["cases"]["passed"]) == ("diverge", 1, 1)
    assert bool(int(suite.get("failures")) + int(suite.get("errors"))) == bool(status)


def test_known_failures_hide_neither_a_crash_nor_an_empty_sweep():
    list_known(UNKNOWN)
    known = difftest.KnownFailures("known.toml")
    crash = Case(name="unknown", status="unsupported", reason=f"{CRASHED}: its worker process died")
    assert known.apply(Verdict.of_sweep("", [crash])).exit_status == 70
    skipped = known.apply(Verdict.of_sweep("", [Case(name="unknown", status="skipped")]))
    assert skipped.exit_status == 4
    assert "no such case ran" in skipped.notes[0]


def test_a_bad_file_of_known_failures_is_refused(command):
    list_known({"case": "wrong.toml"})
    assert "`why`" in command("check good.toml --known-failures known.toml", 2)
    list_known(WRONG | {"status": "FAILED"})
    assert "failed or unsupported" in command("check good.toml --known-failures known.toml", 2)
    list_known(WRONG)
    assert "will not write" in command("check good.toml --known-failures known.toml --json known.toml", 2)


def test_github_gets_a_summary_and_annotations_and_obeys_no_name(command, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    assert "GITHUB_STEP_SUMMARY" in command("check good.toml --github", 2)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("GITHUB_WORKSPACE", os.curdir)
    Path("wrong.toml").rename("::warning::a,b%```.toml")
    command("run good.toml --github")
    first, *lines, last = command("check good.toml ::warning::a,b%```.toml --jobs 1 --github", 1).splitlines()
    assert lines[-1] == f"::{first.removeprefix('::stop-commands::')}::"
    assert last.startswith("::error title=difftest%3A 1 failed,file=%3A%3Awarning%3A%3Aa%2Cb%25```.toml::")
    assert "%0Aout is wrong" in last
    summary = Path("summary.md").read_text()
    assert "difftest: agree" in summary
    assert "````text\ndiverge: " in summary


def test_reports_follow_the_published_schema():
    assert SCHEMA.read_text() == render_schema(), "run: python -m difftest.report.json > docs/verdict.schema.json"
    validator = jsonschema.Draft202012Validator(json.loads(render_schema()))
    verdicts = difftest.check("."), difftest.run("wild.toml"), difftest.run("wrong.toml")
    for verdict in (*verdicts, difftest.bisect("wrong.toml", "good.toml")):
        report = json.loads(difftest.render(verdict, "json"))
        validator.validate(report)
        assert not validator.is_valid(report | {"verdict": "fine"})
