"""The first divergence of two traces."""

from pathlib import Path

import msgspec

from difftest.analysis.compare import compare_traces
from difftest.analysis.observations import Launch
from difftest.report.verdict import Verdict
from difftest.trace.importers.formats import open_trace
from difftest.trace.reader import Trace
from difftest.wording import wave_options

_STEPS_OF_LEAD_IN = 20


def compare(first: Trace | Path | str, second: Trace | Path | str) -> Verdict:
    traces = [side if isinstance(side, Trace) else open_trace(side) for side in (first, second)]
    evidence = compare_traces(*traces)
    if site := evidence.site:
        dispatch = ["--dispatch", str(site.dispatch)] if site.dispatch else []
        wave, step = wave_options(site.workgroup, site.wave).split(), max(0, site.step - _STEPS_OF_LEAD_IN)
        evidence.next_command = "show", traces[site.only_on or 0].name, *dispatch, *wave, "--step", str(step)
        evidence.launches = msgspec.convert(traces[0].header.dispatches, tuple[Launch, ...], from_attributes=True)
    return Verdict.of(evidence)
