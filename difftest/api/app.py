"""Runs a whole program on an emulated GPU."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from difftest.api.options import judging_settings
from difftest.bisection.side import TIMEOUT, Given
from difftest.codeobject.bundle import suitable_ids
from difftest.codeobject.code_file import Container
from difftest.errors import BadInputError, UnsupportedError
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
    evidence = account.closed(shlex.join(words), status)
    if status and evidence.program and not evidence.program.dispatches:
        _check_it_holds_code(words[0], gpu.name)
    return Verdict.of(evidence)


def _check_it_holds_code(program: str, target: str) -> None:
    """HIP may crash without a word if it does not. A library's code may be enough, so this waits for a failure."""
    try:
        built_for = Container(shutil.which(program) or program).target_ids
    except (BadInputError, UnsupportedError):
        return
    if built_for and not suitable_ids(built_for, target):
        raise BadInputError(f"{program} failed, and holds no code for {target}; it has {', '.join(built_for)}")
