"""The declared facts against what the semantics really do, and against the encodings that LLVM gives."""

import ast
import inspect
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

import difftest
from difftest.isa.instruction import EXEC, M0, VCC, Family, Variant
from difftest.isa.opcodes import all_forms
from difftest.isa.printer import branch_target, format_instruction
from difftest.jit.builder import building
from difftest.jit.pointers import Pointer
from difftest.jit.values import Value
from difftest.machine.lowering import Context, lower
from difftest.semantics.catalog import definition_of, definitions, facts_of
from difftest.semantics.facts import Action, Flow, Implicit, Pipe, Queue
from difftest.state.assumptions import Assumption
from difftest.state.records import MODE_REGISTER, SCC_REGISTER, WaveRecord
from difftest.state.step import Configuration, Hook, WaveStep
from tools.coverage_table import families, plain_instruction, refusals

REGISTERS = {SCC_REGISTER: "SCC", VCC: "VCC", M0: "M0", EXEC: "EXEC", MODE_REGISTER: "MODE"}
TESTS = [
    "startswith",
    "endswith",
    "removeprefix",
    "removesuffix",
    "replace",
    "find",
    "compile",
    "match",
    "fullmatch",
    "search",
    "match_substring",
]
PIPES = {
    Family.SALU: {Pipe.SALU},
    Family.SMEM: {Pipe.SMEM},
    Family.VALU: {Pipe.VALU, Pipe.TRANSCENDENTAL, Pipe.DOT},
    Family.PACKED: {Pipe.VALU, Pipe.DOT, Pipe.MATRIX},
    Family.DS: {Pipe.LDS},
    Family.FLAT: {Pipe.VMEM},
    Family.BUFFER: {Pipe.VMEM},
    Family.TENSOR: {Pipe.TENSOR},
}


@dataclass(frozen=True)
class Listener(Hook):
    deeds: set = field(default_factory=set)

    def accessed_by_lane(self, step, access, store):
        self.deeds.update(["stores" if store else "loads", access.space.name.lower(), access.size])

    def accessed_by_wave(self, step, space, address, size, data, store):
        self.deeds.update(["stores" if store else "loads", space.name.lower()])

    def arrived(self, step, barrier):
        self.deeds.add("synchronises")

    def awaits(self, step, barrier, completions):
        self.deeds.add("synchronises")

    def ended(self, step):
        self.deeds.add("ends")


class Watched(WaveStep):
    def note(self, *deed):
        self.hooks[0].deeds.add(" ".join(deed))

    def note_read(self, role, first, dwords):
        self.note("reads", "DESTINATION" if role.endswith("dst") else "operand")

    def note_write(self, role, first, dwords, mask=None):
        self.note("writes", "SOURCE" if role == "src0" else role)

    def scalar_as(self, register, kind):
        self.note("reads", REGISTERS[register])
        return super().scalar_as(register, kind)

    def set_scalar(self, register, value):
        self.note("writes", REGISTERS[register])

    def displace(self, role, registers):
        self.note("indexes")

    def jump(self, pc):
        self.note("jumps")

    def assume(self, assumption, condition=None):
        if assumption is Assumption.CLOCK:
            self.note("reads", "CLOCK")


def deeds_of(instruction, target):
    """What its semantics do on any path."""
    listener = Listener()
    configuration = Configuration(target, target.wave_sizes[0], False, (listener,))

    def shuffle(value, *rest, original=Value.shuffle):
        if inspect.currentframe().f_back.f_globals["__name__"].startswith("difftest.semantics"):
            listener.deeds.add("shuffles")
        return original(value, *rest)

    if emit := definition_of(instruction).emit:
        form = lower(instruction, Context(configuration, 0, False)).form
        with building(), pytest.MonkeyPatch.context() as patch:
            step = Watched(configuration, form, WaveRecord(Pointer("%wave")), Pointer("%record"))
            patch.setattr(Value, "shuffle", shuffle)
            emit(step)
    return listener.deeds


@cache
def executable():
    """One plain instance of each opcode, on the first target of each group that has the same opcodes."""
    return [
        (plain_instruction(form, target, target.wave_sizes[0]), target)
        for target, *_ in families()
        for form in {each.name: each for each in all_forms(target) if is_plain(each)}.values()
        if refusals(target).get(form.name, "absent") is None
    ]


def is_plain(form):
    return form.encoding.variant is Variant.PLAIN and not form.encoding.name.startswith("vopd")


def implicit(deeds, verb):
    return {name for name in Implicit.__members__ if f"{verb} {name}" in deeds}


def names_in(flags):
    return {each.name for each in flags}


def untruths(instruction, target, facts):
    deeds = deeds_of(instruction, target)
    reads, writes = implicit(deeds, "reads"), implicit(deeds, "writes")
    kept = writes & {"MODE", "M0"} | ({"DESTINATION"} if facts.merges else set())  # each is written in part
    chosen = set(REGISTERS.values()) if Implicit.HARDWARE_REGISTER in facts.reads else set()
    is_relative = facts.flow in (Flow.BRANCH, Flow.CONDITIONAL, Flow.CALL)
    is_access = facts.is_load or facts.may_store
    spaces = {"flat": {"global", "lds", "scratch"}, "buffer": {"global"}}.get(facts.space, {facts.space})
    spaces |= {"lds"} if facts.action in (Action.COPY_TO_LDS, Action.COPY_FROM_LDS) else set()
    holds = {
        "known": facts.action is not Action.UNKNOWN,
        "pipe": facts.pipe in PIPES[instruction.family],
        "reads": reads <= names_in(facts.reads) | kept | chosen,
        "reads no more": chosen or names_in(facts.reads) - {"PC", "M0", "CLOCK"} <= reads,
        "writes": writes == names_in(facts.writes) - {"HARDWARE_REGISTER"} or (facts.sets_mode and not writes),
        "indexes": facts.indexes == ("indexes" in deeds),
        "flow": facts.is_transfer == bool(deeds & {"jumps", "ends"}) or facts.action is Action.SYSTEM,
        "distance": is_relative == (branch_target(instruction, target, 0) is not None),
        "barrier": facts.is_barrier or facts.flow is Flow.END or "synchronises" not in deeds,
        "inert": not (facts.is_inert and deeds - {"reads operand"}),
        "stores": facts.may_store == ("stores" in deeds),
        "loads": (facts.is_load or facts.action is Action.COPY_FROM_LDS) == ("loads" in deeds),
        "space": not is_access or deeds & {"global", "lds", "scratch"} == spaces,
        "size": not facts.size or facts.is_scalar or facts.size in deeds,
        "queue": not is_access or facts.queue is not Queue.NONE,
        "update": facts.is_atomic == bool(facts.update),
        "lanes": facts.crosses_lanes or not facts.is_alu or "shuffles" not in deeds,
        "mask": facts.is_scalar or not facts.writes_lane_mask or "writes sdst" in deeds or "EXEC" in writes,
        "two addresses": facts.has_two_addresses == ("offset0" in definition_of(instruction).immediates),
        "terms": (facts.pipe in (Pipe.DOT, Pipe.MATRIX)) == bool(facts.terms),
        "bound": not facts.is_approximate or facts.result,
    }
    return [name for name, is_true in holds.items() if not is_true]


def test_every_instruction_declares_what_it_does():
    wrong = defaultdict(set)
    for instruction, target in executable():
        for name in untruths(instruction, target, facts_of(instruction)):
            wrong[name].add(instruction.name)
    assert not wrong


@pytest.mark.parametrize(
    ("name", "lacking", "untruth"),
    [
        ("v_fmac_f32", {"reads": Implicit.NOTHING}, "reads"),
        ("s_and_saveexec_b64", {"writes": Implicit.SCC}, "writes"),
        ("s_branch", {"flow": Flow.NEXT}, "flow"),
        ("ds_write_b32", {"action": Action.COMPUTE}, "stores"),
        ("v_fma_mixlo_f16", {"merges": False}, "reads"),
    ],
)
def test_a_missing_fact_is_noticed(name, lacking, untruth):
    instruction, target = next(each for each in executable() if each[0].name == name)
    assert untruth in untruths(instruction, target, facts_of(instruction)._replace(**lacking))


def test_text_gives_the_facts_of_its_instruction():
    for instruction, target in executable():
        text = format_instruction(instruction, target, target.wave_sizes[0])
        if Implicit.HARDWARE_REGISTER not in facts_of(instruction).reads:
            assert facts_of(text) == facts_of(f"  {text.upper()}") == facts_of(instruction), text


def test_operands_and_modifiers_in_text_count():
    assert facts_of("v_add_f32_dpp v0, v1, v2 row_shr:1").crosses_lanes
    assert facts_of("v_add_f32 v0, v1, v2 quad_perm:[1,0,3,2]").crosses_lanes
    assert not facts_of("v_add_f32_sdwa v0, v1, v2").crosses_lanes
    assert facts_of("buffer_load_dword v0, s[0:3], 0 offen lds").action is Action.COPY_TO_LDS
    assert facts_of("s_getreg_b32 s0, hwreg(HW_REG_HW_ID1)").reads_clock_or_id
    assert not facts_of("s_getreg_b32 s0, hwreg(HW_REG_WAVE_MODE, 0, 4)").reads_clock_or_id
    dual = facts_of("v_dual_mov_b32 v0, v1 :: v_dual_mul_f32 v3, v4, v5")
    assert (dual.action, dual.obeys_float_mode, dual.result) == (Action.COMPUTE, True, None)


def test_an_unknown_instruction_may_do_anything_that_its_unit_can():
    image, legacy = facts_of("image_sample v0, v1, s[0:7], s[8:11]"), facts_of("v_exp_legacy_f32_e32 v0, v1")
    assert image.is_load and image.may_store and image.crosses_lanes and not image.is_inert
    assert legacy.is_approximate and not legacy.may_store
    assert facts_of("s_endpgm_saved").is_transfer
    assert not any(facts_of(text).is_load for text in (None, "", " "))


def inspections(source):
    """The lines that compare a generation, or use a piece of a mnemonic as anything but the name of what to emit."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if getattr(node, "attr", None) == "generation" or getattr(node, "id", None) == "Generation":
            yield node.lineno
        elif (
            isinstance(node, ast.Compare | ast.MatchValue) or getattr(getattr(node, "func", None), "attr", "") in TESTS
        ):
            texts = (each.value for each in ast.walk(node) if isinstance(getattr(each, "value", None), str))
            if any(map(is_of_mnemonics, texts)):
                yield node.lineno


def is_of_mnemonics(text):
    """Such as `s_wait`, `_atomic_`, or a pattern with one of those in it."""
    names = " ".join(f" {name}" for name in definitions())
    pieces = [piece for piece in re.findall(r"(?<![\\\w])\w*_\w*", text) if len(piece) > 1]
    return any((piece if piece[0] == "_" and len(piece) > 3 else f" {piece}") in names for piece in pieces)


def test_only_isa_and_semantics_look_at_mnemonics_and_generations():
    package = Path(difftest.__file__).parent
    sources = (path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in ("isa", "semantics"))
    assert not [f"{path}:{line}" for path in sources for line in inspections(path.read_text())]


def test_a_generation_only_selects_encodings():
    package = Path(difftest.__file__).parent
    sources = (path for path in package.rglob("*.py") if path.parent.name != "encodings")
    nodes = ((path, node) for path in sources for node in ast.walk(ast.parse(path.read_text())))
    comparisons = (f"{path}: {ast.unparse(node)}" for path, node in nodes if isinstance(node, ast.Compare | ast.Match))
    assert not [each for each in comparisons if re.search(r"Generation\.|\.generation", each)]


@pytest.mark.parametrize(
    ("line", "is_inspection"),
    [
        ('name.startswith(("ds_", "scratch_"))', True),
        ('"_atomic_" in name', True),
        ('text == "s_barrier"', True),
        ('re.compile(r"v_(mfma|wmma)")', True),
        ("target.generation > 90", True),
        ('code("s_endpgm")', False),
        ('name.startswith("exec_")', False),
    ],
)
def test_the_scan_tells_inspecting_from_emitting(line, is_inspection):
    assert any(inspections(line)) == is_inspection
