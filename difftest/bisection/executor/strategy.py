"""Bisects against a side that runs any workload, and gives only its outputs."""

from msgspec.structs import replace

from difftest.analysis.elements import OutputJudge, Outputs
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Agreement, Note, Obstacle
from difftest.analysis.unmeasured import unmeasured
from difftest.bisection.executor.locator import Locator, differs
from difftest.bisection.executor.search import FLAKY_REPEATS
from difftest.bisection.outputs.strategy import against_outputs
from difftest.bisection.side import Crash, Executor, RunsWorkloads
from difftest.errors import UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.perturbation import noise_of
from difftest.machine.settings import Settings
from difftest.workload.model import Workload

_RUNS_TO_AGREE = 3


def against_executor(workload: Workload, side: RunsWorkloads, settings: Settings) -> Evidence:
    runs, first = 0, None

    def counted(changed: Workload) -> Outputs | Crash:
        nonlocal runs, first
        result = side.run(changed)
        runs, first = runs + 1, first or result
        return result

    evidence = _bisect(workload, counted, side.name, settings)
    evidence.sides, evidence.runs = (workload.name, side.name), runs
    evidence.observed = {} if isinstance(first, Crash) else first or {}
    if side.is_named_by_text and evidence.site and not evidence.next_command:
        evidence.next_command = "reduce", workload.name, "--against", side.name, "--output", "small"
    return evidence


def _bisect(workload: Workload, executor: Executor, name: str, settings: Settings) -> Evidence:
    evidence = Evidence.of_run(workload.name, execute(finished := workload.copy(), settings))
    if evidence.stops:
        return evidence
    judge = OutputJudge(workload, finished, noise_of(workload, finished, settings, evidence.stats.instructions))
    results = [executor(workload.copy()) for _ in range(2)]
    if not any(differs(judge, each) for each in results):
        results += [executor(workload.copy()) for _ in range(_RUNS_TO_AGREE - 2)]
    failures = [each for each in results if differs(judge, each)]
    if not failures:
        idle = None if judge.changed else Obstacle("idle-kernel")
        return replace(evidence, agreement=Agreement("runs", runs=len(results)), obstacle=idle)
    observed = next((each for each in failures if not isinstance(each, Crash)), None)
    tolerable = all(not isinstance(each, Crash) and not judge.wrong(each) for each in results)
    steady = len(failures) == len(results) and len({isinstance(each, Crash) for each in results}) == 1
    try:
        if evidence.printed:
            raise UnsupportedError("the kernel prints, and the registers that serve that differ between runtimes")
        found = Locator(executor, 1 if steady else FLAKY_REPEATS, settings).evidence(workload, observed)
    except UnsupportedError as error:
        if observed is None:
            reason = next(each.reason for each in failures if isinstance(each, Crash))
            note = Note("no-probes", reason=str(error).replace(reason, "it fails in the same way"))
            return replace(evidence, obstacle=Obstacle("crash", side=name, reason=reason), notes=[note])
        note = Note("no-probes", reason=str(error))
    else:
        if found and found.site:
            target = workload.dispatches[found.site.dispatch].kernel.descriptor.target
            found.doubts += unmeasured(found.site, target.name)
        if found and (found.is_proved or not tolerable):
            found.patterns = judge.patterns(observed, exactly=tolerable) if observed else ()
            notes = [Note("within-tolerance")] * tolerable
            return replace(found, notes=notes, stats=evidence.stats, assumptions=evidence.assumptions)
        if observed is None:
            return replace(evidence, obstacle=Obstacle("crash-without-probe", side=name))
        note = Note("first-difference", evidence=found) if found else Note("only-rounding")
    evidence = against_outputs(workload, observed, name, settings)
    evidence.notes.append(note)
    return evidence
