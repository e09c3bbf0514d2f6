"""A GPU for code that says `device="cuda"`, and the judgement of what ran on it."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from difftest.analysis.evidence import Evidence
from difftest.api.launch import heeded
from difftest.errors import BadInputError, DifftestError
from difftest.hosts.parts import product_of
from difftest.hosts.recordings import RecordingWriter
from difftest.hosts.triton.configurations import Outlier
from difftest.hosts.triton.session import MOST_KEPT_BYTES, Ledger, Session
from difftest.isa.targets import target_named
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.report.formats import render
from difftest.report.verdict import Verdict
from difftest.wording import count
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Workload


def new_session(settings: Settings) -> Session:
    return Session(settings, lambda run, dispatch: heeded(run, lambda _: dispatch))


def installed(target: str, session: Session) -> AbstractContextManager[None]:
    product_of(gpu := target_named(target))
    try:
        import triton

        from difftest.hosts.torch.gpu import emulated_gpu
    except ImportError as error:
        raise BadInputError(
            f"this needs Triton 3.9 and torch 2.13 or later, of which the CPU build will do ({error})"
        ) from error
    if triton.knobs.runtime.interpret:
        raise BadInputError("TRITON_INTERPRET is set, so no kernel would reach the emulator")
    return emulated_gpu(gpu, session)


class Review:
    """What the launches of a test or a script came to."""

    def __init__(self, ledger: Ledger, name: str) -> None:
        self.ledger, self._name = ledger, name

    @property
    def has_failed(self) -> bool:
        return self.ledger.has_failed or bool(self.ledger.outliers)

    @cached_property
    def verdict(self) -> Verdict:
        ledger = self.ledger
        evidence = ledger.account.closed(self._name, 0)
        evidence.program = evidence.obstacle = None
        if ledger.outliers and not ledger.has_failed:
            evidence = Evidence(sides=(self._name,), outputs=tuple(ledger.outliers[0].checks), hazards=evidence.hazards)
        return Verdict.of(evidence)

    @property
    def report(self) -> str:
        tried = self.ledger.configurations
        numbers = dict.fromkeys(each.dispatch for each in self.verdict.findings if each.dispatch in tried)
        lines = [f"Dispatch {number} is the autotuner's trial of {tried[number]}." for number in numbers]
        return "\n".join([render(self.verdict).rstrip(), *lines, *map(_outlier_text, self.ledger.outliers)])

    def save(self, folder: Path) -> str:
        """Leaves the launches there as workloads, and says how to go on."""
        ledger = self.ledger
        first = [ledger.first_failed] if ledger.first_failed else []
        workloads = {each.number: each.workload for each in ledger.outliers}
        workloads |= {
            each.number: each.for_saving() for each in (*first, *ledger.latest) if each.number not in workloads
        }
        if not workloads:
            return f"No launch was saved, as each had over {MOST_KEPT_BYTES >> 20} MiB of tensors." * bool(
                ledger.launches
            )
        writer = RecordingWriter(folder)
        manifests = {number: path for number, each in workloads.items() if (path := writer.add(number, each, None))}
        text = f"Saved {len(manifests):,} of {count(ledger.launches, 'launch')} in {folder}."
        if ledger.has_failed:
            words = [["run", str(manifests[each.number])] for each in first if each.number in manifests]
        elif ledger.outliers:
            words = [["bisect", str(manifests[each.number])] for each in ledger.outliers if each.number in manifests]
        elif (last := max(workloads)) in manifests and (element := _first_stored(workloads[last], ledger.settings)):
            return f"{text}\nnext: {shlex.join(['difftest', 'why', str(manifests[last]), element])}"
        else:
            words = []
        return "\n".join(
            [text, *(f"next: {shlex.join(['difftest', *each, *ledger.settings.options])}" for each in words)]
        )


def _outlier_text(outlier: Outlier) -> str:
    first, *alike = outlier.configurations
    others = count(len(outlier.others), "other configuration")
    return "\n".join(
        [
            f"The autotuner's configurations of {outlier.workload.name} disagree: {outlier.checks[0].detail}.",
            f"  got with: {first}" + f" (and {len(alike):,} more)" * bool(alike),
            f"  expected by {others}, such as: {outlier.others[0]}",
        ]
    )


def _first_stored(workload: Workload, settings: Settings) -> str | None:
    execute(finished := workload.copy(), settings.unchecked)
    for name, buffer in workload.buffers.items():
        if (changed := bits_of(buffer.data) != bits_of(finished.buffers[name].data)).any():
            return f"{name}[{','.join(map(str, np.unravel_index(changed.argmax(), changed.shape)))}]"
    return None


@contextmanager
def judging(target: str, settings: Settings, all_configs: bool, save: Path | str | None) -> Iterator[None]:
    session = new_session(settings)
    session.begin(settings, all_configs)
    review = Review(session.ledger, target)

    def account() -> str:
        return "\n".join([review.report] * review.has_failed + ([review.save(Path(save))] if save else []))

    try:
        with installed(target, session):
            yield
    except Exception as error:
        if review.has_failed and isinstance(error, DifftestError):
            raise AssertionError(account()) from error
        if text := account():
            error.add_note(text)
        raise
    if review.has_failed:
        raise AssertionError(account())
