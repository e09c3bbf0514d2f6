"""A sweep's results on disk: a journal while it runs, so that it can be resumed, and Parquet at its end."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from difftest.analysis.verdict import Case, Verdict
from difftest.errors import BadInputError
from difftest.files import replacing


class Result(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    case: Case
    elements: int = 0  # of outputs, compared
    tolerance: str = ""  # empty where the comparison was exact
    assumptions: tuple[str, ...] = ()
    crashed: bool = False
    omitted_checks: tuple[str, ...] = ()
    exported: str = ""  # the manifest that was written for it


def with_hazards_checked(verdict: Verdict, results: Sequence[Result]) -> Verdict:
    omitted = dict.fromkeys(note for result in results for note in result.omitted_checks)
    return msgspec.structs.replace(verdict, hazards_checked=True, notes=(*verdict.notes, *omitted))


class ResultFile:
    """With no path, it keeps nothing."""

    def __init__(self, path: Path | None, resume: bool) -> None:
        self._path = path
        self._journal: BinaryIO | None = None
        self.earlier = {result.key: result for result in _read(path) if not result.crashed} if path and resume else {}
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = journal_path(path).open("ab" if resume else "wb", buffering=0)
            self._journal.write(b"\n")  # ends a line that a kill cut short

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._journal:
            self._journal.close()

    def add(self, result: Result) -> None:
        if self._journal:
            self._journal.write(msgspec.json.encode(result) + b"\n")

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
    )
    rows = [msgspec.structs.asdict(result) | msgspec.structs.asdict(result.case) for result in results]
    with replacing(path) as temporary:
        parquet.write_table(pa.Table.from_pylist(rows, schema), temporary)


def _read(path: Path) -> Iterator[Result]:
    if path.exists():
        import pyarrow as pa
        from pyarrow import parquet

        try:
            for row in parquet.read_table(path).to_pylist():
                yield msgspec.convert(row | {"case": row}, Result)
        except (pa.ArrowException, msgspec.ValidationError) as error:
            raise BadInputError(f"{path} does not hold the results of a sweep: {error}") from error
    if journal_path(path).exists():
        for line in journal_path(path).read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError):
                yield msgspec.json.decode(line, type=Result)
