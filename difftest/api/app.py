"""Runs a whole program on an emulated GPU."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing

from difftest.api.options import settings_of
from difftest.errors import BadInputError
from difftest.hosts import googletest
from difftest.hosts.account import Account
from difftest.hosts.hsa.server import Server
from difftest.hosts.parts import product_of
from difftest.isa.targets import target_named
from difftest.report.verdict import Verdict
from difftest.state.form import Arithmetic


def app(
    command: Sequence[str | os.PathLike[str]],
    target: str,
    *,
    kernel: str = "*",
    hazards: bool = True,
    faults: Sequence[str] = (),
    arithmetic: Arithmetic | None = None,
    threads: int | None = None,
    max_instructions: int | None = None,
    env: Mapping[str, str] | None = None,
) -> Verdict:
    """The program keeps this process's input and output. `max_instructions` is for each dispatch."""
    if isinstance(command, str) or not (words := [os.fspath(word) for word in command]):
        raise BadInputError("give the program and its arguments as a list, or on the command line after `--`")
    product_of(gpu := target_named(target))
    settings = settings_of(
        hazards=hazards, faults=faults, arithmetic=arithmetic, threads=threads, max_instructions=max_instructions
    )
    with closing(googletest.TestWatcher()) as tests:
        account = Account(kernel, bool(settings.checks), lambda: tests.running)
        environment = {googletest.VARIABLE: tests.address, **(os.environ if env is None else env)}
        status = Server(gpu, settings, account).run(words, environment)
    return Verdict.of(account.closed(shlex.join(words), status))
