"""Bisects from outputs alone: the wrong elements, the store behind the first, and who is suspected."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of
from difftest.analysis.verdict import Difference, Divergence, Slice, Verdict
from difftest.api.run import judge_outcome
from difftest.bisection.outputs.slicer import Slicer, store_sentence
from difftest.bisection.outputs.suspects import rank_suspects
from difftest.errors import BadInputError, DifftestError
from difftest.files import read_input
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.semantics.faults import FAULTS
from difftest.wording import count
from difftest.workload.arrays import load_array
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Workload

_RAW_SUFFIXES = (".bin", ".raw", "")


def load_outputs(folder: Path, workload: Workload) -> Outputs:
    """`NAME.npy`, or raw bytes in `NAME.bin`, `NAME.raw` or `NAME`, for those buffers that the folder has."""
    outputs = {}
    for name, buffer in workload.buffers.items():
        data, paths = buffer.data, (folder / f"{name}{suffix}" for suffix in (".npy", *_RAW_SUFFIXES))
        if not (path := next(filter(Path.is_file, paths), None)):
            continue
        if path.name == f"{name}.npy":
            outputs[name] = load_array(path, data.dtype, data.shape)
        elif len(raw := read_input(path)) == data.nbytes:
            outputs[name] = np.frombuffer(raw, data.dtype).reshape(data.shape)
        else:
            raise BadInputError(f"{path} has {count(len(raw), 'byte')}, but the buffer {name} has {data.nbytes:,}")
    if not outputs:
        raise BadInputError(
            f"{folder} has no NAME.npy or NAME.bin for any of the buffers {', '.join(workload.buffers)}"
        )
    return outputs


def expected_outputs(workload: Workload) -> Outputs:
    outputs = {name: buffer.expect.values for name, buffer in workload.buffers.items() if buffer.expect}
    if not outputs:
        raise BadInputError(f"{workload.name} has no `expect`, so say what to bisect against with --against")
    return outputs


def against_outputs(
    workload: Workload, observed: Outputs, side: str, limit: int | None, against_fault: Callable[[str], Verdict]
) -> Verdict:
    slicer = Slicer(workload, limit)
    verdict = replace(judge_outcome(workload.name, slicer.outcome, ()), sides=(workload.name, side))
    if verdict.findings:
        return verdict
    judge = OutputJudge(workload, slicer.finished)
    if not (wrong := judge.wrong(observed)):
        return _agreement(verdict, judge, observed)
    element = slicer.owners.earliest(wrong)
    found = slicer.slice(element, history := slicer.follow([element]))
    patterns = tuple(judge.pattern(name, flags, observed[name]) for name, flags in wrong.items())
    share = f"{patterns[0].wrong:,} of {count(patterns[0].elements, 'element')} of {patterns[0].buffer} differ"
    verdict = replace(verdict, verdict="diverge", patterns=patterns, slices=(found,))
    if models := dict(_reproducing_models(slicer, observed, judge)):
        name = max(models, key=models.__getitem__)
        how = "byte for byte" if models[name] else "within the tolerance"
        modelled = against_fault(name)
        reason = f"only outputs were observed; the fault model {name} reproduces them {how}, but so may another cause"
        return replace(
            verdict,
            summary=f"Suspected: the fault model {name} reproduces the outputs {how}. Under it, "
            + modelled.summary.removeprefix("Suspected: "),
            divergence=modelled.divergence
            and replace(modelled.divergence, certainty="suspected", unobserved=(reason,)),
            reproduced_by=tuple(sorted(models, key=lambda each: not models[each])),
            next_command=f"difftest bisect {shlex.quote(workload.name)} --against fault:{name}",
        )
    reason = "only outputs were observed: this is the first wrong element's store, and the cause may be any step before"
    return replace(
        verdict,
        summary=f"{share}, {patterns[0].where}. In the emulator, {_lowered(store_sentence(found))}",
        divergence=store_divergence(workload, found, judge.value_of(element, observed), reason),
        suspects=rank_suspects(slicer, judge, observed, history[0]),
        next_command=f"difftest why {shlex.quote(workload.name)} {shlex.quote(found.element)}",
    )


def _lowered(sentence: str) -> str:
    return sentence.replace("Nothing stores", "nothing stores", 1)


def store_divergence(workload: Workload, found: Slice, other_value: str, reason: str) -> Divergence | None:
    """The store of a wrong element, which is never more than a suspect."""
    if not found.links:
        return None
    store = found.links[0]
    kernel = workload.dispatches[store.dispatch].kernel
    return Divergence(
        dispatch=store.dispatch,
        workgroup=store.workgroup,
        wave=store.wave,
        step=store.step,
        pc=store.pc,
        instruction=store.instruction,
        kind="value",
        certainty="suspected",
        lanes=store.lanes,
        kernel=kernel.name,
        wave_size=kernel.wave_size,
        differences=(Difference(found.element, store.lanes[0] if store.lanes else None, (found.value, other_value)),),
        unobserved=(reason,),
        context=((store.as_step(),), ()),
    )


def _agreement(verdict: Verdict, judge: OutputJudge, observed: Outputs) -> Verdict:
    compared = ", ".join(f"{name} ({judge.tolerance(name)})" for name in observed)
    absent = ", ".join(name for name in judge.changed if name not in observed)
    if judge.changed and not observed.keys() & set(judge.changed):
        summary = f"Nothing that the kernel writes was compared: the other side lacks {absent}."
        return replace(verdict, verdict="inconclusive", summary=summary)
    notes = (f"The kernel also writes {absent}, which the other side lacks.",) if absent else ()
    return replace(verdict, verdict="agree", summary=f"The outputs agree: {compared}.", notes=notes)


def _reproducing_models(slicer: Slicer, observed: Outputs, judge: OutputJudge) -> Iterator[tuple[str, bool]]:
    """Each with whether it gives the very same bytes."""
    targets = {each.kernel.code_object.target for each in slicer.workload.dispatches}
    for name in (name for name, model in FAULTS.items() if any(map(model.concerns, targets))):
        faulty = slicer.original.copy()
        try:
            if execute(
                faulty, Settings(faults=[name], max_instructions=4 * slicer.outcome.instructions + 1000)
            ).findings:
                continue
        except DifftestError:
            continue
        theirs, modelled = outputs_of(faulty), judge.against(faulty.buffers)
        if judge.wrong({key: theirs[key] for key in observed}) and not modelled.wrong(observed):
            yield name, all(np.array_equal(bits_of(theirs[key]), bits_of(data)) for key, data in observed.items())
