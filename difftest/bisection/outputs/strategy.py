"""Bisects from outputs alone: the wrong elements, the store behind the first, and who is suspected."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from difftest.analysis.describe import site_at
from difftest.analysis.elements import OutputJudge, Outputs
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Difference, Site, Step
from difftest.analysis.remarks import Agreement, Note, Obstacle, Unseen
from difftest.bisection.emulated.strategy import against_emulation
from difftest.bisection.outputs.non_finite import first_non_finite, origins_of
from difftest.bisection.outputs.slicer import Slicer
from difftest.bisection.outputs.suspects import Focus, Ranking
from difftest.bisection.side import Crash, IsEmulated
from difftest.errors import DifftestError
from difftest.machine.settings import Settings
from difftest.semantics.faults import FAULTS
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Workload
from difftest.workload.noise import Noise


def against_outputs(
    workload: Workload, observed: Outputs, side: str, settings: Settings, is_reference: bool = False
) -> Evidence:
    """`is_reference` says that the observed outputs are the right ones."""
    slicer = Slicer(workload, settings)
    evidence = replace(Evidence.of_run(workload.name, slicer.outcome), sides=(workload.name, side))
    if evidence.stops:
        return evidence
    judge = OutputJudge(workload, slicer.finished, Noise(slicer.scatter))
    if not (wrong := judge.wrong(observed)):
        return _agreeing(evidence, judge, observed)
    element = slicer.owners.earliest(wrong)
    found = slicer.slice(element, history := slicer.follow([element]))
    evidence.patterns, evidence.slices = judge.patterns(observed), (found,)
    evidence.non_finite = origins_of(slicer, first_non_finite(slicer, observed))
    evidence.models = dict(sorted(_reproducing_models(slicer, observed, judge), key=lambda model: not model[1]))
    for name, is_exact in evidence.models.items():
        how = "byte for byte" if is_exact else "within the tolerance"
        evidence.site = against_emulation(workload, _under(name), settings).site
        evidence.doubts.append(Unseen("all-but-modelled-outputs", model=name, how=how))
        return replace(evidence, next_command=("bisect", workload.name, "--against", f"fault:{name}"))
    if store := slicer.owners.store_of(element):
        evidence.site = store_site(workload, *store, found.element, (found.value, judge.value_of(element, observed)))
    evidence.doubts.append(Unseen("all-but-outputs"))
    owners = history[0].workgroups or {(number, (0, 0, 0)) for number in range(len(workload.dispatches))}
    ranking = Ranking(Focus.of(slicer, owners), judge, observed, None, repairs=is_reference)
    evidence.suspects = ranking.suspects()
    evidence.notes += ranking.caveats()
    return replace(evidence, next_command=("why", workload.name, found.element))


def _under(model: str) -> IsEmulated:
    return IsEmulated(f"fault:{model}", faults=(model,))


def store_site(workload: Workload, store: Step, lane: int, element: str, values: tuple[str, str]) -> Site:
    """The store of a wrong element, which is never more than a suspect. Its lane is -1 if it is the whole wave's."""
    kernel, difference = (
        workload.dispatches[store.dispatch].kernel,
        Difference(element, None if lane < 0 else lane, values),
    )
    details = {"kernel": kernel.name, "wave_size": kernel.wave_size, "context": ((store,), ())}
    return site_at(store, "value", [difference], (), dtype=None, **details)  # its values are decoded already


def _agreeing(evidence: Evidence, judge: OutputJudge, observed: Outputs) -> Evidence:
    absent = tuple(name for name in judge.changed if name not in observed)
    if absent and len(absent) == len(judge.changed):
        return replace(evidence, obstacle=Obstacle("outputs-missing", buffers=absent))
    notes = [Note("uncompared-outputs", buffers=absent)] if absent else []
    return replace(evidence, agreement=Agreement("outputs", buffers=judge.with_tolerances(observed)), notes=notes)


def _reproducing_models(slicer: Slicer, observed: Outputs, judge: OutputJudge) -> Iterator[tuple[str, bool]]:
    """Each with whether it gives the very same bytes."""
    targets = {each.kernel.code_object.target for each in slicer.workload.dispatches}
    for name in (name for name, model in FAULTS.items() if any(map(model.concerns, targets))):
        faulty = slicer.original.copy()
        try:
            theirs = _under(name).run(faulty, slicer.settings.limited_to(4 * slicer.outcome.instructions + 1000))
        except DifftestError:
            continue
        if isinstance(theirs, Crash):
            continue
        modelled = judge.against(faulty.buffers)
        if judge.wrong({key: theirs[key] for key in observed}) and not modelled.wrong(observed):
            yield name, all(np.array_equal(bits_of(theirs[key]), bits_of(data)) for key, data in observed.items())
