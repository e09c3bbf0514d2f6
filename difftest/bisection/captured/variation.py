"""Whether a step depends on something that another machine may rightly do otherwise."""

from collections.abc import Iterable
from itertools import islice

import pyarrow as pa

from difftest.analysis import mnemonics
from difftest.analysis.observations import Site
from difftest.trace.arrays import flags, lengths
from difftest.trace.index import WaveKey
from difftest.trace.wave import Waves

_PATH = "the path"  # stands among the registers: all that follows a branch depends on it


def varying_source(ours: Waves, blamed: Site) -> str | None:
    """The instruction that the suspect depends on, if any. Memory counts as a whole, by its space."""
    wave, is_branch = ours.named(WaveKey(blamed.dispatch, blamed.workgroup, blamed.wave)), blamed.kind == "control"
    others = {
        "global": range(ours.waves_of(blamed.dispatch).start),
        "lds": set(ours.workgroup_of(wave.number)) - {wave.number},
    }
    sources = {space: text for space, numbers in others.items() if (text := returning_atomic(ours, numbers))}
    polls, source = is_branch or returning_atomic(ours, [wave.number]), None
    coherent = (flag for batch in wave.batches() for flag in flags(batch["order"].is_valid()))
    for row, is_coherent in islice(zip(wave.executed(), coherent, strict=True), blamed.step + 1):
        text = row.instruction
        inputs = [_PATH, *row.reads, *(access.space for access in row.memory if not access.store)]
        inputs += [] if mnemonics.is_scalar(text) else ["exec_lo", "exec_hi"]
        source = next((sources[name] for name in inputs if name in sources), None)
        varies = mnemonics.is_atomic(text) or mnemonics.reads_clock_or_id(text) or (polls and is_coherent)
        if row.writes and (varies or (is_branch and mnemonics.is_approximate(text))):  # a value is compared loosely
            source = text
        if source:
            outputs = [*row.writes, *(access.space for access in row.memory if access.store)]
            sources |= dict.fromkeys([*outputs, *[_PATH] * mnemonics.is_transfer(text)], source)
        else:
            for name in (name for name, write in row.writes.items() if write.lanes.bit_count() >= len(write.values)):
                sources.pop(name, None)
    return source


def returning_atomic(ours: Waves, numbers: Iterable[int]) -> str | None:
    """The first that any of these waves executes."""
    batches = (batch for number in numbers for batch in ours[number].batches())
    writing = (batch["instruction"].filter(pa.array(lengths(batch["writes"]) > 0)) for batch in batches)
    return next((text for texts in writing for text in texts.unique().to_pylist() if mnemonics.is_atomic(text)), None)
