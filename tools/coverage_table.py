"""Rewrites the generated parts of docs/instructions.md: `python -m tools.coverage_table`.

An opcode counts as executing if one of its forms, with plain operands, really lowers to IR.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path

from difftest.errors import UnsupportedError
from difftest.isa.encodings.layout import LITERAL64_CODE, LITERAL_CODE, VGPR_CODE, role_of
from difftest.isa.instruction import VCC, Family, Instruction, IsaOperand, Kind, Variant
from difftest.isa.opcodes import Opcode, all_forms, load_table
from difftest.isa.targets import TARGETS, Target
from difftest.jit.builder import building
from difftest.jit.pointers import Pointer
from difftest.machine.lowering import Context, lower
from difftest.machine.native.handlers import emit_instruction
from difftest.semantics.catalog import definition_of, facts_of
from difftest.semantics.facts import EXACT, Accuracy
from difftest.semantics.registry import REASONS
from difftest.state.records import WaveRecord
from difftest.state.step import Configuration, WaveStep

PAGE = Path(__file__).parent.parent / "docs" / "instructions.md"

# Opcodes outside the graphics encodings that only a graphics pipeline or ray tracing gives a meaning to.
_GRAPHICS = re.compile("ds_bvh_|gs_reg|ordered_ps_done|global_atomic_ordered|v_screen_partition|v_interp")
_FIXED_OPERANDS = {VCC: (Kind.SGPR, VCC), LITERAL_CODE: (Kind.LITERAL, 0), LITERAL64_CODE: (Kind.LITERAL64, 0)}
_SCALAR_SOURCES = re.compile(
    r"v_(cndmask|addc|subb|\w+_co_ci).* src2|v_s_.* src0|v_(readlane|permlane(?!.*_var)).* src[12]|v_writelane.* src"
)
_LISTED_NAMES = 12

_ABSENT = "LLVM 22 still assembles it for gfx1250, which lacks it; not counted"


def _plain_modifiers(name: str, target: Target) -> dict[str, int]:
    """Those for which zero is not a usable value."""
    if name.startswith("tbuffer_"):
        return {"format": 22 if target.unified_formats else 0x74}  # one f32
    for pattern, selector in ("s_[gs]etreg.*", 1), ("s_sendmsg", 1), ("s_sendmsg_rtn.*", 131):
        if re.fullmatch(pattern, name):
            return {"simm16": selector}  # MODE, an interrupt, the time
    return {}


def _plain_operand(form: Opcode, key: str) -> tuple[Kind, int]:
    slot = form.encoding.slots[key]
    if slot.base in _FIXED_OPERANDS:
        return _FIXED_OPERANDS[slot.base]
    if "agpr" in key:
        return Kind.AGPR, 0
    may_be_vector = slot.bits.width == 9 and not _SCALAR_SOURCES.match(f"{form.name} {key}")
    return Kind.VGPR if slot.base == VGPR_CODE or may_be_vector else Kind.SGPR, 0


def plain_instruction(form: Opcode, target: Target, lanes: int) -> Instruction:
    """Each operand is a VGPR if it can be, and registers are numbered from 0."""
    encoding, operands = form.encoding, {}
    for shape in form.shape.operands:
        for usual in shape.at_wave_size(target.wave_sizes.index(lanes)).dwords:
            if dwords := encoding.slots[shape.key].dwords(0, usual):
                operands[role_of(shape.key)] = IsaOperand(*_plain_operand(form, shape.key), dwords)
    size = encoding.size + sum({Kind.LITERAL: 4, Kind.LITERAL64: 8}.get(kind, 0) for kind, _, _ in operands.values())
    modifiers = _plain_modifiers(form.name, target)
    return Instruction(form.name, encoding.family, size, operands, modifiers, encoding.variant, (), encoding.name)


def refusal(instruction: Instruction, target: Target, lanes: int) -> str | None:
    configuration = Configuration(target, lanes, target.sram_ecc)
    try:
        if definition_of(instruction).emit is not None:
            form = lower(instruction, Context(configuration, 0, False)).form
            with building():
                emit_instruction(WaveStep(configuration, form, WaveRecord(Pointer("%wave")), Pointer("%record")))
    except UnsupportedError as error:
        return _ABSENT if "does not have" in str(error) else REASONS.get(instruction.name, str(error))
    return None


@cache
def refusals(target: Target) -> dict[str, str | None]:
    """Every compute opcode, with the reason if it does not execute."""
    found: dict[str, str | None] = {}
    lanes = target.wave_sizes[0]
    for form in all_forms(target):
        is_compute = form.encoding.family is not Family.GRAPHICS and not _GRAPHICS.search(form.name)
        if is_compute and form.encoding.variant is Variant.PLAIN and found.get(form.name, "untried"):
            found[form.name] = refusal(plain_instruction(form, target, lanes), target, lanes)
    return found


def counts(target: Target) -> tuple[int, int]:
    """How many compute opcodes the target has, and how many of them execute."""
    reasons = list(refusals(target).values())
    return len(reasons) - reasons.count(_ABSENT), reasons.count(None)


@cache
def families() -> list[list[Target]]:
    """The targets, grouped where they have the same opcodes."""
    groups: dict[str, list[Target]] = defaultdict(list)
    for target in TARGETS.values():
        groups[repr(load_table(target.name))].append(target)
    return list(groups.values())


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows))


@cache
def _names_by_pattern() -> dict[str, set[str]]:
    """For each way to replace a run of a mnemonic's words by `*`, all the mnemonics that then match."""
    matching = defaultdict(set)
    for name in {name for target, *_ in families() for name in refusals(target)}:
        words = name.split("_")
        for start, stop in combinations(range(2, len(words) + 1), 2):
            matching["_".join([*words[:start], "*", *words[stop:]])].add(name)
    return matching


def _names(names: Iterable[str]) -> str:
    """A long list is shortened with patterns that match no other opcode."""
    left = set(names)
    patterns = {pattern: found for pattern, found in sorted(_names_by_pattern().items()) if found <= left}
    listed: list[str] = []
    while patterns and len(left) + len(listed) > _LISTED_NAMES:
        best = max(patterns, key=lambda pattern: (len(patterns[pattern] & left), len(pattern)))
        if len(patterns[best] & left) < 2:
            break
        listed.append(best)
        left -= patterns[best]
    return " ".join(f"`{name}`" for name in sorted([*listed, *left]))


def _coverage() -> Iterator[Sequence[object]]:
    for group in families():
        total, executing = counts(group[0])
        yield ", ".join(target.name for target in group), total, executing, f"{executing / total:.1%}"


def _omissions() -> Iterator[Sequence[object]]:
    by_reason = defaultdict(list)
    for target, *_ in families():
        for name, reason in refusals(target).items():
            if reason:
                by_reason[reason].append(name)
    return ((_names(names), reason) for reason, names in sorted(by_reason.items()))


def _bound(accuracy: Accuracy) -> str:
    def number(value: float) -> str:
        return f"{value:g}" if 1 <= value < 16 else f"2^{math.log2(value):g}"

    if not accuracy.ulps:
        return f"exact on {', '.join(accuracy.measured_on)}" if accuracy.measured_on else "exact"
    text = f"{number(accuracy.ulps)} ulp"
    text += f" or {number(accuracy.absolute)} absolute" if accuracy.absolute else ""
    return text + (
        f" + K * {number(accuracy.per_term)} of the largest result, addend or product" if accuracy.per_term else ""
    )


def _accuracies() -> Iterator[Sequence[object]]:
    classes: dict[Accuracy, set[str]] = defaultdict(set)
    for target, *_ in families():
        for name, reason in refusals(target).items():
            if reason is None:
                classes[facts_of(name).accuracy].add(name)
    for accuracy, names in sorted(classes.items(), key=lambda item: (item[0] != EXACT, item[0][1:], min(item[1]))):
        yield (
            f"the {len(names)} not listed below" if accuracy == EXACT else _names(names),
            _bound(accuracy),
            accuracy.evidence,
        )


def updated(page: str) -> str:
    tables = {
        "coverage": _table(("Targets", "Compute opcodes", "Execute", "Share"), _coverage()),
        "omissions": _table(("Opcodes", "Reason"), _omissions()),
        "accuracy": _table(("Opcodes", "Bound", "Evidence"), _accuracies()),
    }
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda part: f"{part[1]}{tables[part[2]]}\n{part[3]}", page
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
