"""A sweep's results on disk: a journal while it runs, so that it can be resumed, and Parquet at its end."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Self

import msgspec
from msgspec.structs import asdict, replace

from difftest.analysis.coverage import LineHits, Tally, coverage_of
from difftest.analysis.evidence import Evidence
from difftest.errors import BadInputError
from difftest.files import read_input, replacing
from difftest.machine.settings import Settings
from difftest.report.record import Case
from difftest.report.sentences import allowed_kinds, allowed_sentences
from difftest.report.verdict import Verdict
from difftest.wording import encodable
from difftest.workload.expect import OutputCheck


class Result(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    case: Case
    elements: int = 0  # of outputs, compared
    tolerance: str = ""  # empty where the comparison was exact
    assumptions: tuple[str, ...] = ()
    crashed: bool = False
    is_bad_input: bool = False
    omitted_checks: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # the kind of each finding that was
    exported: str = ""  # the manifest that was written for it
    tallies: tuple[Tally, ...] = ()
    lines: LineHits = ()  # if they were asked for

    @classmethod
    def of(cls, key: str, evidence: Evidence, outputs: Sequence[OutputCheck], name: str, command: str) -> Self:
        return cls(
            key=key,
            case=Verdict.of(evidence).as_case(name, command),
            elements=sum(check.elements for check in outputs),
            tolerance="; ".join(f"{each.buffer}: {each.tolerance}" for each in outputs if each.tolerance != "exact"),
            assumptions=evidence.assumptions,
            omitted_checks=evidence.hazards.omitted if evidence.hazards else (),
            allowed=allowed_kinds(evidence),
            tallies=evidence.tallies,
        )


def verdict_on(
    name: str, results: Sequence[Result], settings: Settings, notes: Sequence[str], **others: Any
) -> Verdict:
    assumptions = [assumption for result in results for assumption in result.assumptions]
    notes = [*notes, *(note for result in results for note in result.omitted_checks)]
    notes += allowed_sentences([kind for result in results for kind in result.allowed])
    cases = [result.case for result in results]
    coverage = coverage_of(tally for result in results for tally in result.tallies)
    return Verdict.of_sweep(
        name, cases, assumptions, notes, hazards_checked=bool(settings.checks), coverage=coverage, **others
    )


class ResultFile:
    """With no path, it keeps nothing."""

    def __init__(self, path: Path | None, resume: bool) -> None:
        self._path = path
        self._journal: BinaryIO | None = None
        self.earlier = {each[0].key: each for each in _read(path) if not each[0].crashed} if path and resume else {}
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = journal_path(path).open("ab" if resume else "wb", buffering=0)
            self._journal.write(b"\n")  # ends a line that a kill cut short

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._journal:
            self._journal.close()

    def add(self, results: list[Result]) -> None:
        """Those of one task, which share a line so that a kill leaves all or none."""
        if self._journal:
            self._journal.write(_json(results) + b"\n")

    def finish(self, results: list[Result]) -> None:
        if self._path:
            _write_parquet(self._path, results)
            journal_path(self._path).unlink()


def journal_path(results: Path) -> Path:
    return results.with_name(f"{results.name}.partial")


def _write_parquet(path: Path, results: list[Result]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    text, number = pa.string(), pa.int64()
    schema = pa.schema(
        {"name": text, "status": text, "reason": text, "command": text, "instructions": number, "seconds": pa.float64()}
        | {"elements": number, "tolerance": text, "assumptions": pa.list_(text), "crashed": pa.bool_(), "key": text}
        | {"allowed": pa.list_(text)}
        | {"omitted_checks": pa.list_(text), "exported": text, "coverage": text}
        | {"tiles": pa.struct({"checked": number, "total": number})}
    )
    rows = [
        asdict(result)
        | asdict(result.case)
        | {"coverage": _json([result.tallies, result.lines]).decode()}
        | {"tiles": msgspec.to_builtins(result.case.tiles)}
        for result in results
    ]
    with replacing(path) as temporary, temporary.open("wb") as file:
        parquet.write_table(pa.Table.from_pylist(encodable(rows), schema), file)


def _json(value: object) -> bytes:
    return msgspec.json.encode(encodable(msgspec.to_builtins(value)))


def _from_row(row: dict[str, Any]) -> Result:
    tallies, lines = msgspec.json.decode(row.get("coverage", "[[], []]"), type=tuple[tuple[Tally, ...], LineHits])
    return replace(msgspec.convert(row | {"case": row}, Result), tallies=tallies, lines=lines)


def _read(path: Path) -> Iterator[list[Result]]:
    """The results of each task."""
    if path.exists():
        import pyarrow as pa
        from pyarrow import parquet

        try:
            rows = parquet.ParquetFile(pa.BufferReader(read_input(path))).read().to_pylist()
            yield from (list(each) for _, each in groupby(map(_from_row, rows), lambda result: result.key))
        except (pa.ArrowException, msgspec.DecodeError, TypeError) as error:
            raise BadInputError(f"{path} does not hold the results of a sweep: {error}") from error
    if journal_path(path).exists():
        for line in journal_path(path).read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError):
                yield msgspec.json.decode(line, type=Annotated[list[Result], msgspec.Meta(min_length=1)])
