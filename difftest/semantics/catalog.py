"""Every definition, and the facts of each. Importing a module of this package is what registers its instructions."""

import importlib
import math
import pickle
import pkgutil
import re
from functools import cache, lru_cache
from typing import Any

from difftest import semantics
from difftest.errors import UnsupportedError
from difftest.isa.instruction import Instruction, Variant
from difftest.jit.cache import cached, code_folder
from difftest.semantics.facts import EXACT, Accuracy, Action, Facts, Implicit, Lanes, Pipe, completed
from difftest.semantics.registry import DECLARED, DEFINITIONS, REASONS, Definition
from difftest.state.form import Form

_SPELLING = re.compile(r"(?<=^v)_dual(?=_)|(_e32|_e64)?(_sdwa|_dpp)?$")
_DPP = re.compile(r"\w*_dpp|.* (quad_perm|row_|dpp8|wave_)")
_DPP_VARIANTS = Variant.DPP16, Variant.DPP8
_STEADY_REGISTER = re.compile(r"hw_reg_(wave_)?(mode|status|sh_mem_bases|ib_sts2)\b")
_UNKNOWN = {"action": Action.UNKNOWN, "lanes": Lanes.ANY, "merges": True}
_UNBOUNDED = Accuracy("the instruction is unknown", math.inf)


@cache
def definitions() -> dict[str, Definition]:
    for module in pkgutil.walk_packages(semantics.__path__, f"{semantics.__name__}."):
        importlib.import_module(module.name)
    return DEFINITIONS


@cache
def _declarations() -> tuple[set[str], dict[str, dict[str, Any]]]:
    """The names that have semantics, and the facts that are declared.

    A process that runs nothing takes them from the code cache, as importing the semantics takes far longer.
    """
    if definitions.cache_info().currsize:
        return set(DEFINITIONS), DECLARED
    stored = cached(code_folder("any host"), "facts", lambda: pickle.dumps((set(definitions()), DECLARED)))
    known, declared = pickle.loads(stored)
    return known, declared


def definition_of(instruction: Instruction | Form) -> Definition:
    if instruction.name not in definitions():
        reason = f" ({REASONS[instruction.name]})" if instruction.name in REASONS else ""
        raise UnsupportedError(f"{instruction.name} is not supported{reason}")
    return DEFINITIONS[instruction.name]


def facts_of(instruction: Instruction | Form | str | None) -> Facts:
    """Text is a line of a trace, in any tool's spelling. Where a trace has none, nothing special is assumed."""
    if instruction is None or isinstance(instruction, str):
        return _facts_in(instruction or "")
    if instruction.halves:
        return _of_both(*map(facts_of, instruction.halves))
    is_to_lds = bool(instruction.modifiers and dict(instruction.modifiers).get("lds"))
    return _facts_named(instruction.name, instruction.variant in _DPP_VARIANTS, is_to_lds)


@lru_cache(maxsize=1 << 16)
def _facts_in(text: str) -> Facts:
    text, words = text.lower().strip(), text.lower().replace(",", " ").split()
    if "::" in text:
        return _of_both(*map(_facts_in, text.split("::", 1)))
    if not words:
        return Facts()
    facts = _facts_named(_SPELLING.sub("", words[0]), bool(_DPP.match(text)), "lds" in words)
    return facts._replace(reads=facts.reads & ~Implicit.CLOCK) if _STEADY_REGISTER.search(text) else facts


@lru_cache(maxsize=1 << 14)
def _facts_named(name: str, is_dpp: bool, is_to_lds: bool) -> Facts:
    known, declared = _declarations()
    is_known = name in known
    facts = completed(name, declared[name] if is_known else _UNKNOWN | declared.get(name, {}))
    if not is_known and facts.pipe is Pipe.VALU:
        facts = facts._replace(writes_lane_mask=True, accuracy=_UNBOUNDED if facts.obeys_float_mode else EXACT)
    if is_to_lds and facts.action is Action.LOAD:  # before gfx942, a modifier makes the copy
        return facts._replace(action=Action.COPY_TO_LDS, reads=Implicit.M0, samples_m0=True, size=0)
    return facts._replace(lanes=Lanes.ANY) if is_dpp else facts


def _of_both(first: Facts, second: Facts) -> Facts:
    """The halves of a dual instruction."""
    return Facts(
        reads=first.reads | second.reads,
        result=first.result if first.result == second.result else None,
        obeys_float_mode=first.obeys_float_mode or second.obeys_float_mode,
        accuracy=first.accuracy if first.is_approximate else second.accuracy,
    )
