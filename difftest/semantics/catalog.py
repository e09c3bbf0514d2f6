"""Every definition. Importing a module of this package is what registers its instructions."""

import importlib
import pkgutil
from functools import cache

from difftest import semantics
from difftest.errors import UnsupportedError
from difftest.isa.instruction import Instruction
from difftest.semantics.alu.lanes import DUAL
from difftest.semantics.registry import DEFINITIONS, REASONS, Definition
from difftest.state.form import Form


@cache
def definitions() -> dict[str, Definition]:
    for module in pkgutil.walk_packages(semantics.__path__, f"{semantics.__name__}."):
        importlib.import_module(module.name)
    return DEFINITIONS


def definition_of(instruction: Instruction | Form) -> Definition:
    if instruction.halves:
        return DUAL
    if instruction.name not in definitions():
        reason = f" ({REASONS[instruction.name]})" if instruction.name in REASONS else ""
        raise UnsupportedError(f"{instruction.name} is not supported{reason}")
    return DEFINITIONS[instruction.name]
