"""Autotuning and benchmarks, where time says nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import triton.testing
from triton.runtime import Autotuner

from difftest.hosts.triton.session import Session

MILLISECONDS = 1.0  # whatever was timed


def run_once(
    fn: Callable[[], object],
    *args: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **keywords: Any,
) -> Any:
    """In place of `do_bench` and its kin, and with their forms of answer."""
    fn()
    if quantiles is None:
        return [MILLISECONDS] if return_mode == "all" else MILLISECONDS
    return [MILLISECONDS] * len(quantiles) if len(quantiles) > 1 else MILLISECONDS


class Tuning:
    """An autotuner takes its first configuration that fits the GPU. A session may want to try all the others too."""

    def __init__(self, session: Session | None = None) -> None:
        self.is_probing = False  # a launch then only shows that its kernel compiles and fits
        self._session, self._run, self._bench = session, Autotuner.run, Autotuner._bench
        self._choices: dict[Autotuner, dict[Any, Any]] = {}
        self._has_choice = False
        self._undo = ExitStack()

    @contextmanager
    def installed(self) -> Iterator[None]:
        benchmarks: dict[str, Any] = {name: run_once for name in vars(triton.testing) if name.startswith("do_bench")}
        methods: dict[str, Any] = {
            "run": lambda tuner, /, *args, **keywords: self._run_apart(tuner, args, keywords),
            "_bench": lambda tuner, /, *args, **keywords: self._try(tuner, args, keywords),
        }
        with (
            patch.multiple(Autotuner, **methods),
            patch.multiple(triton.testing, **benchmarks),
            self._undo,
        ):
            yield

    def _run_apart(self, tuner: Autotuner, args: Any, keywords: dict[str, Any]) -> Any:
        """What an autotuner chooses here must not reach a real GPU, through the disk or through its own memory."""
        self._has_choice = False
        choices = self._choices.setdefault(tuner, {})
        if tuner.cache is not choices:  # tests look at `cache` between launches
            self._undo.enter_context(patch.multiple(tuner, cache=choices, cache_results=False))
        try:
            return self._run(tuner, *args, **keywords)
        finally:
            if self._session:
                self._session.end_trials()

    def _try(self, tuner: Autotuner, args: Any, keywords: dict[str, Any]) -> Any:
        if self._session and self._session.tries_all_configurations:
            attempt: Any = self._session.trying(str(keywords["config"]))
        elif self._has_choice:
            return [math.inf] * 3
        else:
            attempt = patch.object(self, "is_probing", True)
        with attempt, patch.dict(vars(tuner), do_bench=run_once):
            times = self._bench(tuner, *args, **keywords)
        self._has_choice |= math.isfinite(times[0])
        return times
