"""A file of the cases that are expected to fail. It changes a sweep's exit status, and never its verdict."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from difftest.errors import BadInputError
from difftest.files import read_text
from difftest.report.record import Case
from difftest.report.verdict import Verdict

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Entry(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    case: _Text
    why: _Text
    status: Literal["failed", "unsupported"] = "failed"
    reason: str = ""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Names hold brackets, so only `*` is special."""
        return re.compile(".*".join(map(re.escape, self.case.split("*"))), re.DOTALL)

    def describes(self, case: Case) -> bool:
        return case.status == self.status and self.reason in case.reason and not case.crashed


class _File(msgspec.Struct, forbid_unknown_fields=True):
    known: list[_Entry] = []


class KnownFailures:
    def __init__(self, path: Path | str) -> None:
        self._path = path
        try:
            self._entries = msgspec.toml.decode(read_text(Path(path)), type=_File).known
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            remedy = "; a status is failed or unsupported" * str(error).endswith(".status`")
            raise BadInputError(f"{path}: {str(error).replace('$.', '')}{remedy}") from error

    def mark(self, case: Case) -> Case:
        """A listed case is marked if it fails as described, or passes. Any other failure is a new one."""
        for entry in self._entries:
            if (case.status == "passed" or entry.describes(case)) and entry.pattern.fullmatch(case.name):
                return replace(case, known=entry.why)
        return case

    def apply(self, sweep: Verdict) -> Verdict:
        """A verdict on the same cases, with those that are listed marked."""
        if not sweep.results:
            return sweep
        cases = list(map(self.mark, sweep.results))
        first_is_new = next((case.known is None for case in cases if case.status == "failed"), False)
        return Verdict.of_sweep(
            sweep.sides[0],
            cases,
            sweep.assumptions,
            (*sweep.notes, *self._unused(sweep)),
            sweep.next_command if first_is_new else None,  # it is about the first failure
            hazards_checked=sweep.hazards_checked,
            outputs_checked=sweep.verdict != "ran",
            coverage=sweep.coverage,
        )

    def _unused(self, sweep: Verdict) -> Iterator[str]:
        """No error, because a shard or a sample leaves cases out."""
        names = [case.name for case in sweep.results if case.status != "skipped"]
        if unused := [entry.case for entry in self._entries if not any(map(entry.pattern.fullmatch, names))]:
            others = f" and {len(unused) - 1:,} more" if len(unused) > 1 else ""
            yield f"{self._path} lists {unused[0]!r}{others}, but no such case ran."
