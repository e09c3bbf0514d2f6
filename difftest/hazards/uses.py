"""What becomes of a loaded value, which is all that tells many an atomic load from a plain one in machine code."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from difftest.codeobject.elf import CodeObject
from difftest.hazards.footprint import MEMORY_FAMILIES, REGISTERS, Footprint, footprint_of, registers
from difftest.hazards.native.shadow import Trait
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import branch_target
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import Context
from difftest.state.records import FIRST_VECTOR_ID

_MOST_STEPS = 400
_PATIENCE_IN_REGISTERS, _PATIENCE_IN_SPILLS = 24, 120  # instructions that may pass without a use
_COMPARES = re.compile(r"v_cmpx?_\w+_[iu]\d|s_(bit)?cmp")
_FLOATS = re.compile(r".*_b?(f16|f32|f64|fp8)")
_ASIDE = re.compile(r".*inv|s_load")  # a fence, or the fetch of an argument
_WITH_LANES = {"s_cbranch_execz": slice(1), "s_cbranch_execnz": slice(1, 2)}  # the way that an active lane goes
_RETURNED = registers(FIRST_VECTOR_ID, 2)


class _Step(NamedTuple):
    footprint: Footprint
    successors: tuple[int, ...]


class Uses:
    """Follows a value along every path, through integer arithmetic and spills. A spill is a register past the last."""

    def __init__(self, code: CodeObject) -> None:
        self._code, self._spills = code, dict[object, int]()
        self._step = lru_cache(maxsize=None)(self._decode)

    def of(self, load: Placed) -> Trait:
        found, context = Trait(0), load.context._replace(mode=0)  # so banks of registers are not told apart
        for footprint, holders in self._readers(load, context):
            name = footprint.instruction.name
            if _COMPARES.match(name) or _returns(footprint, holders):
                found |= Trait.IS_TESTED
            if holders & _expected(footprint):
                found |= Trait.IS_GUESS
        is_awaited = Trait.IS_TESTED in found and self._waits(load.pc, context, may_be_peeled=True)
        return found | Trait.IS_AWAITED if is_awaited else found

    def _waits(self, start: int, context: Context, may_be_peeled: bool) -> bool:
        """Whether the wave may sleep after a load, or repeat it, before it does anything else with memory."""
        first = self._step(start, context)
        assert first
        own = first.footprint
        paths = [(first.successors[0], not own.reads & own.writes)]
        for pc, has_address in paths:
            if len(paths) > _MOST_STEPS or not (step := self._step(pc, context)):
                continue
            footprint, name = step.footprint, step.footprint.instruction.name
            if name.startswith("s_sleep") or (pc == start and has_address):
                return True
            if may_be_peeled and name == own.instruction.name and self._waits(pc, context, may_be_peeled=False):
                return True
            is_access = footprint.instruction.family in MEMORY_FAMILIES and not self._spill(footprint)
            if not name.startswith("s_barrier") and (not is_access or _ASIDE.match(name)):
                successors = step.successors[_WITH_LANES.get(name, slice(None))]
                following = ((each, has_address and not footprint.writes & own.reads) for each in successors)
                paths += [each for each in following if each not in paths]
        return False

    def _readers(self, load: Placed, context: Context) -> Iterator[tuple[Footprint, int]]:
        """Each instruction that may read the value, with the registers that then hold it."""
        paths = [(load.pc + len(load.code), footprint_of(load.code, context).writes, 0)]
        seen: dict[int, int] = {}
        for pc, holders, idle in paths:
            if len(paths) > _MOST_STEPS or not holders & ~seen.get(pc, 0) or not (step := self._step(pc, context)):
                continue
            seen[pc] = seen.get(pc, 0) | holders
            footprint = step.footprint
            is_read = bool(footprint.reads & holders) or _returns(footprint, holders)
            if is_read:
                yield footprint, holders
            after = self._moved(footprint, holders)
            if is_read or idle < (_PATIENCE_IN_SPILLS if after >> REGISTERS else _PATIENCE_IN_REGISTERS):
                paths += [(successor, after, 0 if is_read else idle + 1) for successor in step.successors]

    def _moved(self, footprint: Footprint, holders: int) -> int:
        instruction, sources, results = footprint.instruction, footprint.reads, footprint.writes
        if instruction.family in MEMORY_FAMILIES:
            spill = self._spill(footprint)
            sources, results = (spill, results) if results else (footprint.roles.get("data0", 0), spill)
        elif _FLOATS.match(instruction.name):
            sources = 0
        keeps = instruction.name.startswith(("v_writelane", "flat_store"))
        return holders | results if sources & holders else holders if keeps else holders & ~results

    def _spill(self, footprint: Footprint) -> int:
        """Unoptimised HIP reaches its variables through flat pointers, which all count as one."""
        instruction, place = footprint.instruction, None
        if instruction.name.startswith(("scratch_", "buffer_")):
            bases = (named for role, named in footprint.roles.items() if role not in ("vdst", "data0"))
            place = reduce(or_, bases, 0), instruction.modifiers.get("offset", 0)
        elif not instruction.name.startswith("flat_"):
            return 0
        return self._spills.setdefault(place, 1 << REGISTERS + len(self._spills))

    def _decode(self, pc: int, context: Context) -> _Step | None:
        text, offset = self._code.text, pc - self._code.text_address
        with suppress(UndecodableError):
            instruction = decode(text, offset, self._code.target, context.configuration.lanes)
            name, following = instruction.name, pc + instruction.size
            successors = [] if re.match("s_(endpgm|branch|set_?pc)", name) else [following]
            if re.match("s_c?branch", name) and (to := branch_target(instruction, self._code.target, pc)) is not None:
                successors.append(to)
            return _Step(footprint_of(bytes(text[offset:][: instruction.size]), context), tuple(successors))
        return None


def _returns(footprint: Footprint, holders: int) -> bool:
    """To a caller, which may test it."""
    return bool(holders & _RETURNED) and footprint.instruction.name.startswith(("s_setpc", "s_set_pc"))


def _expected(footprint: Footprint) -> int:
    """The registers that a compare-and-swap compares memory with."""
    name, roles = footprint.instruction.name, footprint.roles
    if "_cmpswap" in name:
        return roles["data0"] & roles["data0"] << roles["data0"].bit_count() // 2
    return roles["data1" if "_cmpstore" in name else "data0"] if name.startswith("ds_cmpst") else 0
