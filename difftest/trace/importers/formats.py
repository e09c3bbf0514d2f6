"""Tells the formats apart."""

from collections.abc import Sequence
from pathlib import Path

from difftest.files import numbered_lines
from difftest.trace.header import DispatchInfo
from difftest.trace.importers.debug_agent import WAVE_LINE, Dump, read_dump
from difftest.trace.importers.json_lines import is_json_lines, read_json_lines
from difftest.trace.importers.paths import GEM5_LINE, PathCapture, is_thread_trace, read_gem5, read_thread_trace
from difftest.trace.reader import Trace, is_trace

Capture = Trace | PathCapture | Dump


def open_trace(path: Path | str, dispatches: Sequence[DispatchInfo] = ()) -> Trace:
    """Arrow, Parquet or JSON Lines."""
    path = Path(path)
    return read_json_lines(path, dispatches) if is_json_lines(path) else Trace.open(path)


def open_capture(path: Path, dispatches: Sequence[DispatchInfo]) -> Capture | None:
    """None if it is in no format that is known."""
    if path.is_dir():
        return read_thread_trace(path) if is_thread_trace(path) else None
    if is_json_lines(path) or is_trace(path):
        return open_trace(path, dispatches)
    for _, text in numbered_lines(path) if path.is_file() else ():
        if WAVE_LINE.match(text):
            return read_dump(path)
        if GEM5_LINE.search(text):
            return read_gem5(path)
    return None
