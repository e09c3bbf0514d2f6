"""Lets a fault model stand in for named functions, so that the right semantics hold no `if fault`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]

REPLACEABLE: list[Function] = []

_MEMORY_MODULES = "difftest.semantics.memory.", "difftest.semantics.tensor.", "difftest.state."


class Replacements(NamedTuple):
    functions: tuple[tuple[Function, Function], ...] = ()  # each original with its stand-in
    key: str = ""  # names them in the code cache
    persistent: bool = True  # false for users' functions, whose source the cache knows nothing of

    def __repr__(self) -> str:
        return self.key

    @property
    def for_alu(self) -> "Replacements":
        """Empty if all concern memory, so that ALU instructions keep the code that they have without a fault."""
        is_idle = all(original.__module__.startswith(_MEMORY_MODULES) for original, _ in self.functions)
        return Replacements() if is_idle else self


_active: ContextVar[Replacements] = ContextVar("replacements", default=Replacements())  # noqa: B039 (immutable)


@contextmanager
def replacing(replacements: Replacements) -> Iterator[None]:
    token = _active.set(replacements)
    try:
        yield
    finally:
        _active.reset(token)


def in_force(function: Function) -> Function:
    """The stand-in for a function, or the function itself."""
    return dict(_active.get().functions).get(function, function)


def replaceable(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        chosen = in_force(dispatch)
        result: R = (function if chosen is dispatch else chosen)(*args, **kwargs)
        return result

    REPLACEABLE.append(dispatch)
    return dispatch
