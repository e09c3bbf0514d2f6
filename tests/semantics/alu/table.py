"""The table of models: what each opcode does to one lane, in plain Python, written from the ISA manuals.

A model's parameters are the sources in order. Each has the type that the mnemonic ends in, unless its name ends in
another: `count_u32`. Some names are special: `old` is the destination, `carry` is the lane's bit of a mask or SCC,
`imm` is the 16-bit immediate, and `m` is the `Context`.

It returns the exact result, a `Real` to give the very bits, a plain NaN for the usual NaN rule, a list of the parts of
the destination, a bool for a comparison, or `Out`.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple


class Out(NamedTuple):
    value: Any = None
    flag: bool | None = None
    exec: int | None = None


class Model(NamedTuple):
    function: Callable[..., Any]
    result: str | None = None  # by default, the first type in the mnemonic
    nonzero: bool = False  # SCC says whether the result is
    saturates: bool = False  # an integer result, under `clamp`
    flush_in: bool | None = None  # whatever MODE says
    flush_out: bool | None = None
    full_precision: bool = False  # see Format.round
    direction: int | None = None


class Context(NamedTuple):
    name: str
    target: str
    generation: int
    modifiers: dict[str, int]
    result: Any  # a Format or an Integer
    direction: int
    ieee: bool  # signalling NaNs are made quiet
    flush_in: bool
    flush_out: bool
    lane: int = 0
    exec: int = 0


_MODELS: list[tuple[re.Pattern[str], Model]] = []


def model(pattern, function, **options):
    """The pattern is for the mnemonic without its v_, s_ or v_pk_. The first that matches counts."""
    _MODELS.append((re.compile(pattern), Model(function, **options)))


@cache
def model_of(name):
    stem = re.sub("^(v_pk_|v_s_|v_|s_)", "", name)
    return next((found for pattern, found in _MODELS if pattern.fullmatch(stem) or pattern.fullmatch(name)), None)
