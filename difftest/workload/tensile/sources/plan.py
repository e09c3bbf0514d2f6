"""Recognises sources by their contents, and selects the cases to run."""

import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from difftest.codeobject.bundle import is_bundle
from difftest.codeobject.host_file import ELF_MAGIC
from difftest.errors import BadInputError
from difftest.files import files_under, read_input, read_text
from difftest.wording import count, ranges, shorten
from difftest.workload.tensile.case import GemmCase, GemmRequest, TileLimit
from difftest.workload.tensile.defaults import DEFAULT_SHAPES, EPILOGUES, LINEAR, SHAPES, Recipe, shapes_named
from difftest.workload.tensile.library import (
    LIBRARY_SUFFIXES,
    LibraryFiles,
    is_binary_library,
    library_named,
    library_stem,
)
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.sources import client
from difftest.workload.tensile.sources.captured import Captured

if TYPE_CHECKING:  # most replays are of libraries, and need no reader of logs
    from difftest.workload.tensile.sources.bench import BenchLine
    from difftest.workload.tensile.sources.launches import LoggedCall

_Captured = TypeVar("_Captured", bound=Captured)

_LONGEST_LIST = 200  # characters
_YAML_LIBRARY = re.compile(r"""^[{ ]*["']?solutions["']?\s*:""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The options of `difftest replay` that say what to run. docs/replay.md explains them."""

    sizes: Sequence[Size] = ()
    shapes: Sequence[str] = ()
    epilogue: str | None = None
    beta: float | None = None
    padding: int | None = None
    solutions: Sequence[int] = ()
    target: str | None = None
    line: int | None = None
    libraries: Sequence[Path] = ()
    sample: int | None = None
    tiles: TileLimit = None
    shard: tuple[int, int] = (1, 1)
    seed: int = 0

    def __post_init__(self) -> None:
        for value, allowed in [(self.epilogue or LINEAR, EPILOGUES), *((shape, SHAPES) for shape in self.shapes)]:
            if value not in allowed:
                raise BadInputError(f"{value!r} is not one of {', '.join(allowed)}")
        if self.tiles not in (None, "all") and not (isinstance(self.tiles, int) and self.tiles > 0):
            raise BadInputError(f"--tiles takes a positive number or all, not {self.tiles!r}")
        if not math.isfinite(self.beta or 0):
            raise BadInputError(f"beta must be a finite number, not {self.beta}")

    @property
    def chooses_problems(self) -> bool:
        return bool(self.sizes or self.shapes or self.epilogue or self.padding is not None or self.beta is not None)


@dataclass(frozen=True)
class _PlanEntry:
    """A solution, and where it is."""

    files: LibraryFiles
    position: int
    index: int
    target: str
    symbol: str


class BadLine(NamedTuple):
    """One of a log that no solution can be found for."""

    name: str
    reason: str


def plan(
    sources: Sequence[Path],
    selection: Selection,
    note: Callable[[str], None] = lambda _: None,
    refuse: Callable[[BadLine], None] = lambda _: None,
) -> list[GemmCase]:
    """The cases of one solution come together, as do those of one library. `note` is told of work that is left out."""
    planner = _Planner(selection, note)
    requests: dict[_PlanEntry, dict[GemmRequest, None]] = {}
    for source in sources:
        for entry, wanted in planner.read(source):
            requests.setdefault(entry, {}).update(dict.fromkeys(wanted))
    if planner.bad_lines and not requests:
        raise BadInputError(planner.bad_lines[0].reason)
    entries = [entry for entry in requests if requests[entry] and entry.index in (selection.solutions or [entry.index])]
    if not entries:
        note(planner.why_nothing())
    if missing := set(selection.solutions) - {entry.index for entry in entries}:
        raise BadInputError(
            f"there is no solution {min(missing)} {planner.where}; `difftest info LIBRARY` lists the solutions"
        )
    if selection.sample is not None and selection.sample < len(entries):
        entries = [
            entries[at] for at in sorted(random.Random(selection.seed).sample(range(len(entries)), selection.sample))
        ]
        if not entries:
            note("--sample 0 leaves no solution.")
    shard, shards = selection.shard
    for line in planner.bad_lines[shard - 1 :: shards]:
        refuse(line)
    if 0 < len(entries) < shard:
        note(f"--shard {shard}/{shards} is empty, with only {count(len(entries), 'solution')} to share out.")
    return [
        GemmCase(at.files, at.position, at.index, (at.target, at.symbol), request, selection.seed, selection.tiles)
        for at in entries[shard - 1 :: shards]
        for request in requests[at]
    ]


def is_library(data: bytes) -> bool:
    return is_binary_library(data) or _YAML_LIBRARY.search(_text(data)) is not None


class _Planner:
    def __init__(self, selection: Selection, note: Callable[[str], None]) -> None:
        self._selection, self._note = selection, note
        self._targets: set[str] = set()  # of the solutions, and the lines of the problems, before any is chosen
        self._lines: set[int] = set()
        shapes = selection.shapes or (() if selection.sizes else DEFAULT_SHAPES)
        self._chosen: list[GemmRequest] = [
            *(
                Recipe(size, selection.epilogue or LINEAR, selection.padding or 0, selection.beta)
                for size in selection.sizes
            ),
            *shapes_named(shapes, selection.epilogue, selection.padding, selection.beta),
        ]
        self.bad_lines: list[BadLine] = []
        self._read: set[LibraryFiles] = set()

    @property
    def where(self) -> str:
        return f"for {self._selection.target}" if self._selection.target else "here"

    def why_nothing(self) -> str:
        target, line = self._selection.target, self._selection.line
        if self._lines and line not in (None, *self._lines):
            return f"--line {line} leaves no case: the problems are on lines {shorten(ranges(sorted(self._lines)))}."
        if target and self._targets:
            return f"--target {target} leaves no solution: these are for {', '.join(sorted(self._targets))}."
        return "The libraries hold no solution."

    def read(self, source: Path) -> Iterator[tuple[_PlanEntry, Sequence[GemmRequest]]]:
        if source.is_dir():
            from difftest.workload.tensile.sources.recording import is_recording

            if is_recording(source):
                yield from self._recording(source)
                return
            parameters = [path for path in files_under(source) if path.match("ClientParameters*.ini")]
            for path in parameters:
                yield from self.read(path)
            yield from self._whole([] if parameters else _libraries_in(source))
            return
        data = read_input(source, 2)
        if not is_binary_library(data):  # a library is large, and is read later
            data = read_input(source)
        if data.startswith(ELF_MAGIC) or is_bundle(data):
            yield from self._whole([_library_beside(source)])
        elif is_library(data):
            yield from self._whole([source])
        elif client.SIGNATURE.search(text := _text(data)):
            files, runs = client.read_client_parameters(source, text)
            requests = self._chosen if self._selection.chooses_problems else self._on_line(runs)
            yield from ((entry, requests) for entry in self._entries(files, set()))
        else:
            yield from self._log(source, text)

    def _whole(self, paths: Iterable[Path]) -> Iterator[tuple[_PlanEntry, Sequence[GemmRequest]]]:
        for path in paths:
            yield from ((entry, self._chosen) for entry in self._entries(LibraryFiles(path), self._read))

    def _entries(self, files: LibraryFiles, seen: set[LibraryFiles]) -> list[_PlanEntry]:
        if files in seen:
            return []
        seen.add(files)
        library = files.open()
        if not library.listings:
            return [entry for path in library.placeholders() for entry in self._entries(LibraryFiles(path), seen)]
        with library.blaming():
            entries = [
                _PlanEntry(files, position, listing.index, str(listing.hardware("Processor")), listing.symbol)
                for position, listing in enumerate(library.listings)
            ]
        self._targets |= {entry.target for entry in entries}
        target = self._selection.target
        return [entry for entry in entries if target is None or entry.target == target.lower().partition(":")[0]]

    def _log(self, path: Path, text: str) -> Iterator[tuple[_PlanEntry, Sequence[GemmRequest]]]:
        from difftest.workload.tensile.sources.bench import read_bench_lines
        from difftest.workload.tensile.sources.launches import LoggedCall, read_launch_log

        (launches, odd_launches), (commands, odd_commands) = read_launch_log(path, text), read_bench_lines(path, text)
        calls: list[LoggedCall | BenchLine] = [*launches, *commands]
        if unread := sorted({*odd_launches, *odd_commands}):
            self._note(
                f"Not run: {count(len(unread), 'line')} of {path} with work that is neither a whole bench command "
                f"for a GEMM nor the launch of one: {shorten(ranges(unread), _LONGEST_LIST)}."
            )
        if not calls:
            read_text(path)  # if its encoding is the cause, that says so
            raise BadInputError(
                f"{path} is not a TensileLite library, a ClientParameters.ini, or a log with launches "
                "(TENSILE_DB=0x40) or bench lines (HIPBLASLT_LOG_MASK=32, ROCBLAS_LAYER=2)"
            )
        if not self._selection.libraries:
            raise BadInputError(f"{path} is a log; say where its kernels are with --library")
        if self._selection.chooses_problems:
            raise BadInputError(f"{path} is a log, which gives its own sizes and epilogues")
        if not self._catalogue:
            return
        for call in self._on_line(calls):
            try:
                entries = self._logged(call) if isinstance(call, LoggedCall) else self._benchmarked(call)
            except BadInputError as error:
                place = f"{path}:{call.line}"
                self.bad_lines.append(BadLine(place, f"{place}: {str(error).removeprefix(f'{place}: ')}"))
                continue
            yield from ((entry, [call]) for entry in entries)

    def _recording(self, folder: Path) -> Iterator[tuple[_PlanEntry, Sequence[GemmRequest]]]:
        if not self._selection.libraries:
            raise BadInputError(f"{folder} is a recording; say where its kernels are with --library")
        if self._selection.chooses_problems:
            raise BadInputError(f"{folder} is a recording, which gives its own sizes and epilogues")
        from difftest.workload.tensile.sources.recording import read_recording

        calls, others = read_recording(folder)
        if others:
            listed = shorten(ranges(sorted(others)), _LONGEST_LIST)
            self._note(f"Not run: the dispatches of {folder} that are no part of a Tensile GEMM: {listed}.")
        for call in self._on_line(calls):
            readings = [
                (entry, *call.for_solution(entry.files.open(), entry.files.open().solution(entry.position)))
                for entry in self._catalogue
                if (entry.target, entry.symbol) == (call.target, call.gemm.kernel)
            ]
            if not readings:
                self._note(
                    f"Not run: dispatch {call.line} of {folder}, whose kernel --library lacks for {call.target}."
                )
                continue
            entry, named, _ = max(readings, key=lambda each: (each[0].index in self._selection.solutions, each[2]))
            yield entry, [named]

    def _logged(self, call: "LoggedCall") -> list[_PlanEntry]:
        """Solutions that share a kernel differ only in what the log supplies."""
        sharing = [entry for entry in self._catalogue if entry.symbol == call.gemm.kernel]
        if not sharing:
            raise BadInputError(f"--library has no kernel {call.gemm.kernel}")
        return [entry for entry in sharing if entry.index in self._selection.solutions][:1] or sharing[:1]

    def _benchmarked(self, line: "BenchLine") -> list[_PlanEntry]:
        """A line with no index does not say which solution ran, so it gets all that could have."""
        index = line.solution_index
        if index is None:
            entries = [entry for kind, entries in self._by_type.items() if line.suits(kind) for entry in entries]
        else:
            entries = [entry for entry in self._catalogue if entry.index == index and line.suits(_type_of(entry))]
        if not entries:
            which = "solution" if index is None else f"solution {index}"
            raise BadInputError(f"--library has no {which} for these types; an index holds for one build only")
        return entries

    def _on_line(self, requests: Sequence[_Captured]) -> list[_Captured]:
        self._lines |= {request.line for request in requests}
        return [request for request in requests if self._selection.line in (None, request.line)]

    @cached_property
    def _catalogue(self) -> list[_PlanEntry]:
        seen: set[LibraryFiles] = set()
        paths = [
            each for path in self._selection.libraries for each in (_libraries_in(path) if path.is_dir() else [path])
        ]
        return [entry for path in paths for entry in self._entries(LibraryFiles(path), seen)]

    @cached_property
    def _by_type(self) -> dict[ProblemType, list[_PlanEntry]]:
        by_type: dict[ProblemType, list[_PlanEntry]] = {}
        for entry in self._catalogue:
            by_type.setdefault(_type_of(entry), []).append(entry)
        return by_type


def _type_of(entry: _PlanEntry) -> ProblemType:
    return entry.files.open().solution(entry.position).problem_type


def _libraries_in(folder: Path) -> list[Path]:
    """One file for each stem. Lazy master files add nothing to a folder, and may name files that it lacks."""
    files = files_under(folder)
    found = {
        path.with_name(library_stem(path)): path
        for suffix in reversed(LIBRARY_SUFFIXES)
        for path in files
        if path.match(f"TensileLibrary*{suffix}") and not path.name.startswith("TensileLibrary_lazy_")
    }
    if not found:
        raise BadInputError(f"{folder} holds no ClientParameters.ini and no TensileLibrary*.dat or .yaml")
    return sorted(found.values())


def _library_beside(code: Path) -> Path:
    stems = (code.stem, code.stem.rpartition("_gfx")[0] or code.stem)
    for stem in stems:
        if path := library_named(code.parent, stem):
            return path
    raise BadInputError(f"{code} is a code object; replay needs the library file ({code.stem}.dat) that goes with it")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")
