"""Runs a suite's tests with an emulated GPU, and fails each one whose launches went wrong."""

import gc
import hashlib
import re
import shutil
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from difftest.api.gpu import Review, installed, new_session
from difftest.api.options import judging_settings
from difftest.errors import BadInputError, DifftestError
from difftest.files import replacing
from difftest.report.formats import render
from difftest.wording import count

_MOST_SAVED_BYTES = 2 << 30  # by one process
_REVIEW = pytest.StashKey[Review]()

Wrapping = Generator[None, Any, Any]


def _marked_options(item: pytest.Item) -> dict[str, Any]:
    """The nearest marker wins."""
    marks = list(item.iter_markers("difftest"))[::-1]
    options = {key: value for mark in marks for key, value in mark.kwargs.items()}
    if any(mark.args for mark in marks) or options.keys() - {"allow", "hazards", "all_configs"}:
        raise BadInputError("the marker `difftest` takes only the keywords allow, hazards and all_configs")
    return options


class GpuPlugin:
    def __init__(self, config: pytest.Config) -> None:
        """It is made before any conftest.py is read, as those may look for the GPU."""
        self._options, self._stack, self._saved_bytes = config.known_args_namespace, ExitStack(), 0
        self._folder = config.invocation_params.dir / self._options.difftest_save
        config.add_cleanup(self._stack.close)
        try:
            self._session = new_session(judging_settings(hazards=False))
            self._begin()
            self._stack.enter_context(installed(self._options.difftest_target, self._session))
        except DifftestError as error:
            raise pytest.UsageError(f"--difftest-target: {error}") from None

    def _begin(self, *, allow: Any = (), hazards: bool | None = None, all_configs: bool | None = None) -> None:
        """The keywords are those of the marker."""
        options = self._options
        allowed = [*options.difftest_allow, *([allow] if isinstance(allow, str) else allow)]
        hazards = options.difftest_hazards if hazards is None else hazards
        settings = judging_settings(hazards=hazards, allow=allowed, arithmetic=options.difftest_arithmetic)
        self._session.begin(settings, options.difftest_all_configs if all_configs is None else all_configs)

    def pytest_report_header(self) -> str:
        checks = "checked" if self._options.difftest_hazards else "not checked"
        return f"difftest: cuda is an emulated {self._options.difftest_target}, and hazards are {checks}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapping:
        """A module may launch kernels as it is imported, and so may a conftest.py before it."""
        report = yield
        if (review := Review(self._session.ledger, collector.nodeid)).has_failed:
            text = f"{review.report}\n{self._save(review, collector.nodeid)}"
            report = pytest.CollectReport(collector.nodeid, "failed", text, None)
        self._begin()
        return report

    def pytest_collection_finish(self) -> None:
        """torch leaves a million objects that live to the end. Each sweep over them would take as long as 30 tests."""
        gc.freeze()
        self._stack.callback(gc.unfreeze)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapping:
        return (yield from self._judging(item))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapping:
        return (yield from self._judging(item))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapping:
        return (yield from self._judging(item))

    def _judging(self, item: pytest.Item) -> Wrapping:
        __tracebackhide__ = True
        try:
            self._begin(**_marked_options(item))
        except BadInputError as error:
            yield
            pytest.fail(f"error: {error}", pytrace=False)
        review = item.stash[_REVIEW] = Review(self._session.ledger, item.nodeid)
        try:
            result = yield
        except (DifftestError, pytest.skip.Exception):
            if not review.has_failed:
                raise
        except (Exception, pytest.fail.Exception) as error:
            if review.has_failed:
                error.add_note(review.report)
            raise
        if review.has_failed:
            pytest.fail(review.report, pytrace=False)
        if review.ledger.has_allowed:
            item.warn(pytest.PytestWarning(review.verdict.summary))
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapping:
        report = yield
        if review := item.stash.get(_REVIEW, None):
            del item.stash[_REVIEW]
            report.difftest_launches = review.ledger.launches
            if report.failed:
                report.difftest_verdict = review.verdict.verdict if review.has_failed else None
                if (text := self._save(review, item.nodeid)) and hasattr(report.longrepr, "addsection"):
                    report.longrepr.addsection("difftest", text)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        is_unsupported = getattr(report, "difftest_verdict", None) == "unsupported"
        return ("failed", "U", "UNSUPPORTED") if is_unsupported and report.when == "call" else None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reports = [each for group in terminalreporter.stats.values() for each in group]
        launches = Counter[str]()
        for each in reports:
            if number := getattr(each, "difftest_launches", 0):
                launches[each.nodeid] += number
        target = self._options.difftest_target
        terminalreporter.line(
            f"difftest: {count(len(launches), 'test')} made {count(launches.total(), 'launch')} on {target}."
        )
        if number := sum(getattr(each, "difftest_verdict", None) == "unsupported" for each in reports):
            terminalreporter.line(f"difftest: {number:,} of the failures are unsupported, and say nothing of the code.")

    def _save(self, review: Review, test: str) -> str:
        digest = hashlib.sha256(test.encode()).hexdigest()[:8]
        name = f"{re.sub(r'[^A-Za-z0-9_]+', '-', test.rpartition('/')[2])[:80].strip('-')}-{digest}"
        if review.has_failed and (pages := self._options.difftest_html):
            with replacing(pages / f"{name}.html") as temporary:
                temporary.write_text(render(review.verdict, "html"), encoding="utf-8")
        if self._saved_bytes > _MOST_SAVED_BYTES:
            return f"The launches were not saved, as earlier tests have left {_MOST_SAVED_BYTES >> 30} GiB."
        folder, here = self._folder / name, Path.cwd()
        shutil.rmtree(folder, ignore_errors=True)  # what this same test left in an earlier run
        try:
            text = review.save(folder.relative_to(here) if folder.is_relative_to(here) else folder)
        except (OSError, DifftestError) as error:
            return f"The launches could not be saved: {error}"
        self._saved_bytes += sum(path.stat().st_size for path in folder.rglob("*"))
        return text
