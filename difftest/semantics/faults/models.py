"""Fault models: bugs that other emulators really had, each as stand-ins for named functions of the right semantics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from difftest.errors import BadInputError
from difftest.state.replaceable import Function, Replacements


@dataclass(frozen=True)
class FaultModel:
    summary: str
    replacements: Mapping[Function, Function]  # each original with its stand-in


FAULTS: dict[str, FaultModel] = {}


def replacements_for(names: Sequence[str]) -> Replacements:
    for name in names:
        if name not in FAULTS:
            raise BadInputError(f"there is no fault model {name!r}; `difftest faults` lists them")
    return Replacements()
