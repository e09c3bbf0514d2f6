"""Runs a whole program on an emulated GPU."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from difftest.api.options import judging_settings
from difftest.bisection.side import TIMEOUT, Given
from difftest.errors import BadInputError
from difftest.hosts import googletest
from difftest.hosts.account import Account
from difftest.hosts.hsa.server import Server
from difftest.hosts.parts import product_of
from difftest.hosts.recordings import RecordingWriter
from difftest.isa.targets import target_named
from difftest.report.verdict import Verdict
from difftest.state.form import Arithmetic


def app(
    command: Sequence[str | os.PathLike[str]],
    target: str,
    *,
    record: Path | str | None = None,
    against: Given = None,
    kernel: str = "*",
    hazards: bool = True,
    allow: Sequence[str] = (),
    faults: Sequence[str] = (),
    arithmetic: Arithmetic | None = None,
    threads: int | None = None,
    max_instructions: int | None = None,
    timeout: float = TIMEOUT,
    env: Mapping[str, str] | None = None,
    on_dispatch: Callable[[int, str], None] | None = None,
) -> Verdict:
    """The program keeps this process's input and output. `max_instructions` is for each dispatch.

    `on_dispatch` gets each dispatch's number and kernel, before it runs.
    """
    if isinstance(command, str) or not (words := [os.fspath(word) for word in command]):
        raise BadInputError("give the program and its arguments as a list, or on the command line after `--`")
    product_of(gpu := target_named(target))
    settings = judging_settings(
        hazards=hazards,
        allow=allow,
        faults=faults,
        arithmetic=arithmetic,
        threads=threads,
        max_instructions=max_instructions,
    )
    comparison = None
    if against is not None:
        from difftest.hosts.comparison import ProgramComparison  # only then is bisection worth its time to import

        comparison = ProgramComparison(against, settings, timeout)
    recording = RecordingWriter(Path(record)) if record else None
    with closing(googletest.TestWatcher()) as tests:
        account = Account(kernel, bool(settings.checks), lambda: tests.running, recording, comparison, on_dispatch)
        environment = {googletest.VARIABLE: tests.address, **(os.environ if env is None else env)}
        status = Server(gpu, settings, account).run(words, environment)
    return Verdict.of(account.closed(shlex.join(words), status))
