"""The table of fault models, and the replacements that a choice of them comes to."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from difftest.errors import BadInputError
from difftest.isa.targets import Target
from difftest.state import memory
from difftest.state.replaceable import REPLACEABLE, Function, Replacements


@dataclass(frozen=True)
class FaultModel:
    summary: str
    replacements: Mapping[Function, Function]  # each original with its stand-in
    concerns: Callable[[Target], bool] = lambda _: True  # whether it can change anything there
    serial: int = 0  # tells apart the models that users add; 0 for our own


FAULTS: dict[str, FaultModel] = {}
_serials = itertools.count(1)


def add_fault(name: str, summary: str, replacements: Mapping[Function, Function]) -> None:
    """Adds a fault model to this process, or replaces one that was added before. docs/faults.md has an example."""
    if not re.fullmatch(r"[\w-]+", name):
        raise BadInputError(f"a fault model's name has only letters, digits, _ and -, unlike {name!r}")
    if name in FAULTS and not FAULTS[name].serial:
        raise BadInputError(f"{name} is a built-in fault model; choose another name")
    if not replacements:
        raise BadInputError(f"the fault model {name} replaces nothing")
    for original, stand_in in replacements.items():
        if original not in REPLACEABLE:
            raise BadInputError(f"{original!r} is not marked @replaceable; docs/faults.md lists those that are")
        if not callable(stand_in):
            raise BadInputError(f"the stand-in for {original.__name__} is not a function")
    FAULTS[name] = FaultModel(summary, dict(replacements), serial=next(_serials))


def _ignore(*arguments: object) -> None:
    """The faulty emulators had no memory faults: unmapped loads gave 0, and unmapped stores vanished."""


def replacements_for(names: Sequence[str]) -> Replacements:
    if not names:
        return Replacements()
    chosen: dict[Function, Function] = {}
    names = sorted(set(names))
    for name in names:
        if name not in FAULTS:
            raise BadInputError(f"there is no fault model {name!r}; `difftest faults` lists them")
        for original, stand_in in FAULTS[name].replacements.items():
            if chosen.setdefault(original, stand_in) is not stand_in:
                raise BadInputError(f"two of the fault models {', '.join(names)} replace {original.__name__}")
    chosen.setdefault(memory.wild_access, _ignore)
    key = " ".join(f"{name}#{FAULTS[name].serial}" for name in names)
    return Replacements(tuple(chosen.items()), key, persistent=not any(FAULTS[name].serial for name in names))
