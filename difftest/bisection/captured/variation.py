"""Whether a step depends on something that another machine may rightly do otherwise."""

from collections.abc import Iterable
from itertools import islice

import pyarrow as pa

from difftest.analysis.observations import Site
from difftest.analysis.taints import PATH, Taint, cause_among, passed_on, sources_of
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import flags, lengths
from difftest.trace.index import WaveKey
from difftest.trace.wave import Waves


def varying_source(ours: Waves, blamed: Site) -> str | None:
    """The instruction that the suspect depends on, if any. Memory counts as a whole, by its space."""
    wave, is_branch = ours.named(WaveKey(blamed.dispatch, blamed.workgroup, blamed.wave)), blamed.kind == "control"
    others = {
        "global": range(ours.waves_of(blamed.dispatch).start),
        "lds": set(ours.workgroup_of(wave.number)) - {wave.number},
    }
    taint: Taint = {space: text for space, numbers in others.items() if (text := returning_atomic(ours, numbers))}
    polls, source = is_branch or returning_atomic(ours, [wave.number]), None
    coherent = (flag for batch in wave.batches() for flag in flags(batch["order"].is_valid()))
    for row, is_coherent in islice(zip(wave.executed(), coherent, strict=True), blamed.step + 1):
        facts = facts_of(row.instruction)
        source = cause_among(taint, [PATH, *sources_of(row), *["exec_lo", "exec_hi"] * (not facts.is_scalar)])
        varies = facts.is_atomic or facts.reads_clock_or_id or (polls and is_coherent)
        if row.writes and (varies or (is_branch and facts.is_approximate)):  # a value is compared loosely
            source = row.instruction
        taint = passed_on(taint, row, source)
    return source


def returning_atomic(ours: Waves, numbers: Iterable[int]) -> str | None:
    """The first that any of these waves executes."""
    batches = (batch for number in numbers for batch in ours[number].batches())
    writing = (batch["instruction"].filter(pa.array(lengths(batch["writes"]) > 0)) for batch in batches)
    return next((text for texts in writing for text in texts.unique().to_pylist() if facts_of(text).is_atomic), None)
