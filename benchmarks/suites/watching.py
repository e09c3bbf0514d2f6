"""Runs some cases of one program under `difftest app`, and learns from its output how each ends."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from benchmarks.suites.catalog import Suite

Outcome = Literal["passed", "failed", "skipped", "no-kernel", "out-of-time"]

_OUTCOMES: dict[str, Outcome] = {"OK": "passed", "SKIPPED": "skipped", "not supported": "skipped"}
_ENVIRONMENT = {"GTEST_LISTENER": "PASS_LINE_IN_LOG"}  # or rocBLAS would name only the cases that fail
_DISPATCH = re.compile(r"difftest: dispatch \d+: .*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_START_SECONDS = 120.0  # of CPU time, before the first case and after the last
_WALL_FACTOR = 30  # a case that waits for ever uses no CPU time
_REPORT_SECONDS = 60.0
_KEPT_LINES = 40


class Result(msgspec.Struct):
    case: str
    outcome: Outcome
    dispatches: int
    seconds: float  # of CPU time
    output: list[str] = []  # its last lines, if it failed


class Batch(msgspec.Struct):
    """What one process did."""

    program: str
    results: list[Result] = []
    findings: list[dict[str, Any]] = []
    trouble: str = ""  # that belongs to no case


class Report(msgspec.Struct):
    """The part of difftest's that is needed."""

    verdict: str = "error"
    summary: str = "difftest wrote no report"
    findings: list[dict[str, Any]] = []
    program: dict[str, Any] | None = None


def app(options: Sequence[str], command: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "difftest", "app", *options, "--", *command]


class Watch:
    """It ends at the first case that crashes or runs out of time. Those after it get no result."""

    def __init__(self, suite: Suite, batch: Batch, cases: Sequence[str], seconds: float) -> None:
        self._suite, self._batch, self._waiting, self._seconds = suite, batch, list(cases), seconds
        self._pids: list[int] = []  # difftest's, then the program's
        self._has_started = self._is_late = False
        self._cpu = 0.0
        self._begin_case()

    def run(self, options: Sequence[str], command: Sequence[str], folder: Path, report: Path) -> None:
        report.unlink(missing_ok=True)
        ours, theirs = os.openpty()  # on a pipe, the program would hold its lines back
        words = app(
            [*options, "--verbose", "--json", str(report)], ["sh", "-c", 'echo $$ && exec "$@"', "sh", *command]
        )
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, cwd=folder, env=os.environ | _ENVIRONMENT
        ) as difftest:
            os.close(theirs)
            self._pids.append(difftest.pid)
            try:
                for line in self._lines(ours):
                    self._hear(line)
                difftest.wait(_REPORT_SECONDS)
            finally:
                difftest.kill()
                os.close(ours)
        self._close(msgspec.json.decode(report.read_bytes(), type=Report) if report.exists() else Report())

    def _lines(self, terminal: int) -> Iterator[str]:
        rest = b""
        with suppress(OSError):  # which is how a terminal ends
            while not self._is_late or time.monotonic() < self._began + _REPORT_SECONDS:
                if select.select([terminal], [], [], 0.2)[0]:
                    *lines, rest = (rest + os.read(terminal, 1 << 16)).split(b"\n")
                    yield from (line.decode(errors="replace") for line in lines)
                    time.sleep(0.002)  # to read many lines at a time
                self._keep_time()
            os.kill(self._pids[0], signal.SIGKILL)

    def _keep_time(self) -> None:
        with suppress(OSError):
            rows = [Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split() for pid in self._pids]
            self._cpu = max(self._cpu, sum(int(row[11]) + int(row[12]) for row in rows) / os.sysconf("SC_CLK_TCK"))
        limit = self._seconds if self._has_started and self._waiting else _START_SECONDS
        is_late = self._cpu - self._cpu_before > limit or time.monotonic() - self._began > limit * _WALL_FACTOR
        if is_late and not self._is_late:
            self._is_late, self._began = True, time.monotonic()
            os.kill(self._pids[-1], signal.SIGKILL)  # only the program, so that difftest still reports

    def _hear(self, line: str) -> None:
        if len(self._pids) == 1 and line.strip().isdigit():
            self._pids.append(int(line))
            return
        line, dispatches = _DISPATCH.subn("", _COLOUR.sub("", line).rstrip())
        self._dispatches += dispatches
        if not line:
            return
        self._output = [*self._output[1 - _KEPT_LINES :], line[:400]]
        self._has_skipped |= bool(self._suite.skip.search(line))
        if self._suite.start.search(line):
            self._has_started = True
            self._begin_case()
        elif end := self._suite.end.search(line):
            self._end_case(end["case"], _OUTCOMES.get(end["word"], "failed"))

    def _begin_case(self) -> None:
        self._began, self._cpu_before = time.monotonic(), self._cpu
        self._dispatches, self._has_skipped, self._output = 0, False, list[str]()

    def _end_case(self, case: str, outcome: Outcome) -> None:
        if outcome == "passed":
            outcome = "skipped" if self._has_skipped else "passed" if self._dispatches else "no-kernel"
        if case in self._waiting:  # googletest names its failures again at the end
            self._waiting.remove(case)
            seconds = round(self._cpu - self._cpu_before, 2)
            output = self._output * (outcome == "failed")
            self._batch.results.append(Result(case, outcome, self._dispatches, seconds, output))
            self._begin_case()

    def _close(self, report: Report) -> None:
        batch, status = self._batch, (report.program or {}).get("status")
        if self._waiting and self._has_started and (status != 0 or not batch.results):
            self._end_case(self._waiting[0], "out-of-time" if self._is_late else "failed")
        elif not batch.results:
            raise RuntimeError("\n".join([f"{batch.program} ran no case:", *self._output]))
        elif status != 0 and all(each.outcome != "failed" for each in batch.results):
            batch.trouble = report.summary
        if report.program is None:
            batch.trouble = report.summary
        last = max((nth for nth, each in enumerate(batch.results) if each.dispatches), default=0)
        if batch.results[last].outcome == "failed":  # a program may outlive its GPU, and then fail all the rest
            del batch.results[last + 1 :]
        owners = [each.case for each in batch.results for _ in range(each.dispatches)]
        for finding in report.findings:
            finding["test"] = finding["test"] or "".join(owners[finding["dispatch"] :][:1])
        batch.findings = report.findings
