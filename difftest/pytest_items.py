"""A workload manifest as a pytest test."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import difftest
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import replacing
from difftest.wording import printable

if TYPE_CHECKING:
    from difftest.report.verdict import Verdict


class Manifest(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        item = WorkloadItem.from_parent(self, name="workload")
        item.add_marker("difftest")
        yield item


class WorkloadItem(pytest.Item):
    def runtest(self) -> None:
        try:
            self._conclude(self._emulate())
        except BadInputError as error:
            raise pytest.fail.Exception(f"error: {error}", pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self._case_name

    @property
    def _case_name(self) -> str:
        """As `difftest check` names it, when run from pytest's root folder."""
        return self.nodeid.removesuffix("::workload") or self.path.name

    def _emulate(self) -> "Verdict":
        here = Path.cwd()
        path = self.path.relative_to(here) if self.path.is_relative_to(here) else self.path
        hazards, pages = (bool(self.config.getoption(name)) for name in ("difftest_hazards", "difftest_html"))
        allow, arithmetic = map(self.config.getoption, ("difftest_allow", "difftest_arithmetic"))
        try:
            return difftest.run(path, hazards=hazards, allow=allow, arithmetic=arithmetic, output_map=pages)
        except UnsupportedError as error:
            return difftest.Verdict.of_unsupported(error)

    def _conclude(self, verdict: "Verdict") -> None:
        case = verdict.as_case(self._case_name, "")
        for path in self.config.getini("difftest_known_failures"):
            case = difftest.KnownFailures(path).mark(case)
        if case.standing == "known":
            pytest.xfail(printable(str(case.known)))
        if case.standing == "unexpected pass":
            pytest.fail(printable(f"It passes, but is listed as a known failure: {case.known}"), pytrace=False)
        if verdict.exit_status:
            self._write_page(verdict)
            pytest.fail(difftest.render(verdict), pytrace=False)
        if verdict.verdict == "ran" or verdict.findings:
            self.warn(pytest.PytestWarning(verdict.summary))

    def _write_page(self, verdict: "Verdict") -> None:
        if folder := self.config.getoption("difftest_html"):
            with replacing(folder / f"{self._case_name.replace('../', '')}.html") as temporary:
                temporary.write_text(difftest.render(verdict, "html"), encoding="utf-8")
