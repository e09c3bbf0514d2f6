"""The first divergence of two traces."""

import shlex
from pathlib import Path

import msgspec
from msgspec.structs import replace

from difftest.analysis.compare import compare_traces
from difftest.analysis.hints import with_hints
from difftest.analysis.verdict import Divergence, Launch, Verdict
from difftest.trace.importers.formats import open_trace
from difftest.trace.reader import Trace
from difftest.wording import wave_options

_STEPS_OF_LEAD_IN = 20


def compare(first: Trace | Path | str, second: Trace | Path | str) -> Verdict:
    traces = [side if isinstance(side, Trace) else open_trace(side) for side in (first, second)]
    verdict = with_hints(compare_traces(*traces))
    if not verdict.divergence:
        return verdict
    following = show_command(traces[verdict.divergence.only_on or 0].name, verdict.divergence)
    launches = (msgspec.convert(each, Launch, from_attributes=True) for each in traces[0].header.dispatches)
    return replace(verdict, next_command=following, launches=tuple(launches))


def show_command(trace: str, divergence: Divergence) -> str:
    dispatch = f" --dispatch {divergence.dispatch}" if divergence.dispatch else ""
    step = max(0, divergence.step - _STEPS_OF_LEAD_IN)
    wave = wave_options(divergence.workgroup, divergence.wave)
    return f"difftest show {shlex.quote(trace)}{dispatch} {wave} --step {step}"
