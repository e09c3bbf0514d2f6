"""Small changes to one instruction, each with how likely it is to be the difference between right and wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from difftest.analysis.values.flow import DataFlow, Place
from difftest.analysis.values.suspicion import Suspicion
from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode, modifier_fields
from difftest.isa.encoder import encode
from difftest.isa.instruction import Instruction, IsaOperand, Kind
from difftest.isa.opcodes import all_forms, form_of
from difftest.isa.registers import register_name
from difftest.isa.targets import Target
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action

NOP = bytes.fromhex("000080bf")  # s_nop 0, on every target

_REGISTERS = Kind.VGPR, Kind.AGPR, Kind.SGPR
_DESTINATIONS = "vdst", "sdst"
_INTEGERS, _FLOATS = range(128, 209), range(240, 249)  # the codes of inline constants
_FAMILY = 0.15  # the chance that all the changes of one kind share
_CLUE = 0.5  # that of the changes which tie up a loose end
_UNLIKELY = 0.05


class Change(NamedTuple):
    chance: float
    code: bytes


class MirroredChange(NamedTuple):
    place: Place
    code: bytes
    is_lower: bool  # its register is, than that of the change which it mirrors


Family = tuple[float, list[Instruction]]


@cache
def _opcodes(target: Target) -> Mapping[tuple[str, str], list[str]]:
    """By their encoding and operands."""
    found = defaultdict(list)
    for form in all_forms(target):
        if facts_of(form.name).action is not Action.UNKNOWN:
            found[_kind_of(form.encoding.name, form.shape.operands)].append(form.name)
    return found


def _kind_of(encoding: str, operands: tuple[tuple[object, ...], ...]) -> tuple[str, str]:
    return encoding, str([each[:3] for each in operands])


class Variants:
    def __init__(
        self, flow: DataFlow, suspicions: Mapping[Place, Suspicion], right: DataFlow | None, repairs: bool
    ) -> None:
        """With `repairs`, the flow is that of the wrong side, so a change should not itself leave a loose end."""
        self._flow, self._suspicions, self._right, self._repairs = flow, suspicions, right, repairs
        self._unwritten = {name for each in suspicions.values() for name in each.unwritten}
        self._read_next = flow.read_next()

    @cached_property
    def _lacking(self) -> set[object]:
        """The opcodes and the constants that only the right build has."""

        def parts(instructions: list[Instruction]) -> set[object]:
            constants = (each for own in instructions for each in own.operands.values() if each.kind not in _REGISTERS)
            return {*constants, *(each.name for each in instructions)}

        return parts(self._right.parts) - parts(self._flow.parts) if self._right else set()

    def left_out(self, place: Place) -> bytes:
        return NOP * (self._flow.instruction_at(place).size // len(NOP))

    def of(self, place: Place) -> list[Change]:
        """The likeliest comes last."""
        kernel, original = self._flow.kernels[place[0]], self._flow.instruction_at(place)
        target, chances = kernel.code_object.target, defaultdict[bytes, float](float)
        for chance, family in self._families(place, original, target):
            coded = [(code, each) for each in family if each != original and (code := self._code(place, each))]
            for code, variant in coded:
                chances[code] += chance / max(len(coded), 4) * self._tidiness(place, variant)
        word = int.from_bytes(kernel.code_object.read(place[1], original.size), "little")
        for bit in range(8 * original.size):
            code = (word ^ 1 << bit).to_bytes(original.size, "little")
            with suppress(UnsupportedError):
                variant = self.decoded(place, code)
                if variant.size == original.size and variant != original and _stays_in_place(original, variant):
                    chances[code] += _FAMILY * 4 / (8 * original.size) * self._tidiness(place, variant)
        return sorted(Change(chance, code) for code, chance in chances.items())

    def decoded(self, place: Place, code: bytes) -> Instruction:
        kernel = self._flow.kernels[place[0]]
        return decode(code + bytes(16), 0, kernel.code_object.target, kernel.wave_size)

    def _code(self, place: Place, instruction: Instruction) -> bytes | None:
        kernel = self._flow.kernels[place[0]]
        with suppress(ValueError):
            return encode(instruction, kernel.code_object.target, kernel.wave_size)
        return None

    def _families(self, place: Place, instruction: Instruction, target: Target) -> Iterator[Family]:
        for nth, half in enumerate(halves := instruction.halves):
            for chance, family in self._families(place, half, target):
                yield (
                    chance,
                    [instruction._replace(halves=(*halves[:nth], each, *halves[nth + 1 :])) for each in family],
                )
        if facts_of(instruction).is_conditional:
            yield _FAMILY, [instruction._replace(name="s_branch", operands={})]
        if halves:
            return
        form = form_of(instruction, target)
        names = _opcodes(target).get(_kind_of(form.encoding.name, form.shape.operands), [])
        if facts_of(instruction).is_transfer:
            names = [name for name in names if facts_of(name).flow is facts_of(instruction).flow]
        yield _FAMILY, [instruction._replace(name=name) for name in names]
        yield _FAMILY, [instruction._replace(name=name) for name in names if name in self._lacking]
        used = {each.name for each in self._flow.parts}
        yield _FAMILY / 2, [instruction._replace(name=name) for name in names if name in used]
        if any(name == "bitop3" for name, _, _ in modifier_fields(form)):
            others = {name: value for name, value in instruction.modifiers.items() if name != "bitop3"}
            tables = (others | {"bitop3": table} if table else others for table in range(256))
            yield _CLUE * 2, [instruction._replace(modifiers=each) for each in tables]
        for role, operand in instruction.operands.items():
            for chance, numbers in self._numbers(place, role, operand, target):
                operands = (instruction.operands | {role: operand._replace(number=each)} for each in numbers)
                yield chance, [instruction._replace(operands=each) for each in operands]

    def _numbers(
        self, place: Place, role: str, operand: IsaOperand, target: Target
    ) -> Iterator[tuple[float, list[int]]]:
        if operand.kind not in _REGISTERS:
            lacking = (each for each in self._lacking if isinstance(each, IsaOperand) and each.kind == operand.kind)
            yield _FAMILY, sorted(each.number for each in lacking)
        if operand.kind == Kind.INLINE:
            yield _FAMILY, list(_INTEGERS[:17] if operand.number in _INTEGERS else _FLOATS)
            yield _FAMILY / 2, [*_INTEGERS, *_FLOATS]
        elif operand.kind == Kind.LITERAL:
            number = operand.number
            yield _FAMILY / 2, [each % 2**32 for each in (number - 1, number + 1, number // 2, number * 2, -number)]
        elif operand.kind in _REGISTERS:
            names, own = _names(operand.kind, target), self._suspicions[place]
            if role in _DESTINATIONS:
                fitting = sorted(names[name] for name in self._read_next[place] if name in names)
                yield _CLUE * 2 if own.unread else _FAMILY / 3, fitting
                yield _CLUE, [number for name, number in names.items() if name in self._unwritten]
                return
            held = {name: each for name, each in self._flow.registers_at[place].items() if name in names}
            is_unwritten = register_name(operand.kind, operand.number, target) in own.unwritten
            yield _CLUE * 2 if is_unwritten else _FAMILY, [names[name] for name in held]
            unread = (name for name, each in held.items() if any(self._is_unread(by.place) for by, _ in each.writers))
            yield _CLUE * 2, [names[name] for name in unread]

    def mirrors(self, place: Place, code: bytes) -> Iterator[MirroredChange]:
        """If it helps to read another register, it may help as much to change where that one's value is put."""
        flow, first = self._flow, self._flow.executions[place][0]
        for role, old, new in _other_registers(flow.instruction_at(place), self.decoded(place, code)):
            name = self._name(place, new)
            if role in _DESTINATIONS:
                later = (each for each in flow.nodes if each.row.key == first.row.key and name in each.row.reads)
                partners = list(islice((each for each in later if each.row.step > first.row.step), 1))
            else:
                held = flow.registers_at[place].get(name)
                partners = [each for each, _ in held.writers] if held else []
            for other in (each.place for each in partners if each.place in self._suspicions):
                mirrored = _renamed(flow.instruction_at(other), new, old, role not in _DESTINATIONS)
                if mirrored != flow.instruction_at(other) and (own := self._code(other, mirrored)):
                    yield MirroredChange(other, own, old.number < new.number)

    def _name(self, place: Place, operand: IsaOperand) -> str:
        return register_name(operand.kind, operand.number, self._flow.kernels[place[0]].code_object.target)

    def _is_unread(self, place: Place) -> bool:
        return place in self._suspicions and bool(self._suspicions[place].unread)

    def _tidiness(self, place: Place, variant: Instruction) -> float:
        """Low if it reads a register that holds nothing, or leaves a result that nothing reads."""
        held = self._flow.registers_at[place]
        for role, old, new in _other_registers(self._flow.instruction_at(place), variant) if self._repairs else ():
            if self._name(place, new) not in (self._read_next[place] if role in _DESTINATIONS else held):
                return _UNLIKELY
            if role not in _DESTINATIONS and self._is_only_reader(place, self._name(place, old), variant):
                return _UNLIKELY
        return 1

    def _is_only_reader(self, place: Place, name: str, variant: Instruction) -> bool:
        held, parts = self._flow.registers_at[place].get(name), variant.halves or (variant,)
        sources = (each for part in parts for role, each in part.operands.items() if role not in _DESTINATIONS)
        if not (held and held.writers) or name in (
            self._name(place, each) for each in sources if each.kind in _REGISTERS
        ):
            return False
        return all(readers == {place} for writer, _ in held.writers for readers in writer.used.values())


def _other_registers(original: Instruction, variant: Instruction) -> Iterator[tuple[str, IsaOperand, IsaOperand]]:
    """Each role in which the variant has one register for another."""
    for before, after in zip(original.halves or (original,), variant.halves or (variant,), strict=False):
        for role, new in after.operands.items() if after.name == before.name else ():
            if (old := before.operands.get(role, new)) != new and old.kind in _REGISTERS and new.kind in _REGISTERS:
                yield role, old, new


def _renamed(instruction: Instruction, old: IsaOperand, new: IsaOperand, as_result: bool) -> Instruction:
    operands = {
        role: new if each == old and (role in _DESTINATIONS) == as_result else each
        for role, each in instruction.operands.items()
    }
    halves = tuple(_renamed(each, old, new, as_result) for each in instruction.halves)
    return instruction._replace(operands=operands, halves=halves)


@cache
def _names(kind: Kind, target: Target) -> dict[str, int]:
    return {register_name(kind, number, target): number for number in range(128 if kind == Kind.SGPR else 256)}


def _stays_in_place(original: Instruction, variant: Instruction) -> bool:
    """No change makes a jump of another instruction, or one that the emulator does not know."""
    facts = facts_of(variant)
    return facts.action is not Action.UNKNOWN and (facts_of(original).is_transfer or not facts.is_transfer)
