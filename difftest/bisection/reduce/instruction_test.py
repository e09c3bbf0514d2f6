"""Saves a blamed instruction as a test of its own: one wave, its inputs, and each side's results."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from difftest.analysis.elements import OutputJudge
from difftest.analysis.observations import Site, Step
from difftest.analysis.remarks import Note, Remark
from difftest.bisection.reduce.program import KERNEL, Program
from difftest.bisection.reduce.situation import Situation
from difftest.bisection.runs import record, single_dispatch
from difftest.bisection.side import Crash, IsEmulated, RunsWorkloads, Side
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import replacing
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.state import mode
from difftest.trace.arrays import lane_flags
from difftest.trace.executed import Executed, executed_in
from difftest.workload.arrays import save_array
from difftest.workload.build import load_code
from difftest.workload.export import save_workload
from difftest.workload.model import Dispatch, Expectation, Workload
from difftest.workload.tolerance import Tolerance

SOURCE_NAME = "instruction.s"

_COMMENT = re.compile(r" /\*.*?\*/")


class _Test(NamedTuple):
    workload: Workload
    source: str
    row: Executed  # what the instruction does in it


def save_instruction_test(
    workload: Workload, blamed: Site, is_proved: bool, other: Side, settings: Settings, folder: Path
) -> Remark:
    """Says what came of it."""
    build = other.build if isinstance(other, IsEmulated) else None
    unlimited = replace(settings, max_instructions=None)  # a test may be longer than its kernel
    try:
        sides = _situations(workload, blamed, is_proved, build, settings)
        tests = _tests(sides, blamed, is_proved, workload, unlimited)
        if any(_effect(test.row) != _effect(side.row) for test, side in zip(tests, sides, strict=True)):
            raise UnsupportedError("it does not do the same alone, even in the emulator")
        if _take_operands(sides[0], blamed):
            tests = _tests(sides, blamed, is_proved, workload, unlimited)
    except (UnsupportedError, BadInputError) as error:
        return Note("no-test", reason=str(error))
    execute(finished := tests[0].workload.copy(), unlimited)
    for name, buffer in tests[0].workload.buffers.items():  # which the tests share
        if name != "vectors":
            buffer.expect = Expectation(finished.buffers[name].data, Tolerance(exact=True))
    manifest, *others = (_save(test, place) for test, place in zip(tests, (folder, folder / "other"), strict=False))
    said = Note("test", manifest=manifest, source=SOURCE_NAME)
    if not isinstance(other, IsEmulated | RunsWorkloads):
        return said
    said = Note("test-of-build", test=said, manifest=others[0]) if others else said
    test = tests[-1].workload.copy()
    observed = other.run(test, unlimited) if isinstance(other, IsEmulated) else other.run(test)
    if isinstance(observed, Crash):
        return Note("test-crashes", test=said, reason=observed.reason)
    if not OutputJudge(tests[0].workload, finished).wrong(observed):
        return Note("test-passes", test=said)
    for name, data in observed.items():
        save_array(folder / "observed" / f"{name}.npy", data)
    return Note("test-fails", test=said)


def _save(test: _Test, folder: Path) -> Path:
    manifest = save_workload(test.workload, folder)
    with replacing(folder / SOURCE_NAME) as temporary:
        temporary.write_text(test.source, encoding="utf-8")
    return manifest


def _situations(
    workload: Workload, blamed: Site, is_proved: bool, other: Workload | None, settings: Settings
) -> list[Situation]:
    """A's, and B's if that is another build."""
    steps: list[tuple[Workload, Step]] = [(workload, blamed)]
    if other:
        if not (blamed.changed and blamed.other and is_proved):
            raise UnsupportedError("it is not proved to be the one instruction in which the builds differ")
        steps.append((other, blamed.other))
    elif blamed.changed:
        raise UnsupportedError("the capture has another instruction there")
    sides = [Situation(single_dispatch(side, step.dispatch, settings), step, settings) for side, step in steps]
    if sides[0].is_branch != sides[-1].is_branch:
        raise UnsupportedError("only one of the builds has a branch there")
    return sides


def _take_operands(situation: Situation, blamed: Site) -> bool:
    """The sides were compared at B's addresses and with its rounding, on which the fault may depend."""
    changed = False
    for operand in blamed.operands if not situation.pointers else ():
        held = situation.registers[operand.register]
        if operand.values and (held != np.array(operand.values, np.uint32)).any():
            held[:], changed = operand.values, True
    return changed


def _tests(
    sides: list[Situation], blamed: Site, is_proved: bool, workload: Workload, settings: Settings
) -> list[_Test]:
    """Each side's instruction, in the same program."""
    watched = [difference.location for difference in blamed.differences]
    program = Program(sides[0], [*watched, *sides[-1].row.writes], sides[-1].row.reads)
    return [_built(side, program, _heading(side, program, blamed, is_proved), workload, settings) for side in sides]


def _built(
    situation: Situation, program: Program, lines: Iterator[str], workload: Workload, settings: Settings
) -> _Test:
    heading = "".join(f"// {line}".rstrip() + "\n" for line in lines)
    kernel, source = _assembled(situation, program, heading)
    dispatch = Dispatch(kernel, program.workgroups, program.workgroup_size, program.args)
    test = Workload(KERNEL, program.buffers, [dispatch], arithmetic=workload.arithmetic)
    run, trace = record(test.copy(), settings)
    if failures := run.findings or run.over_reads:
        raise UnsupportedError(f"alone, it fails in the emulator ({failures[0].message})")
    rows = executed_in(trace.batches())
    return _Test(test, source, next(row for row in rows if row.pc == kernel.entry + program.offset))


def _assembled(situation: Situation, program: Program, heading: str) -> tuple[Kernel, str]:
    """The instruction is given as text, unless that loses a bit of it."""
    code, text = situation.kernel.code_object, _COMMENT.sub("", situation.row.instruction)
    original = bytes(code.read(situation.row.pc, situation.instruction.size))
    if situation.is_branch:  # over the next instruction
        text, original = f"{situation.instruction.name} 1", (1).to_bytes(2, "little") + original[2:]
    words = ", ".join(f"{word:#010x}" for word in np.frombuffer(original, "<u4"))
    target = code.target.name + ":sramecc-" * (code.target.sram_ecc and code.sramecc is False)
    with TemporaryDirectory(prefix="difftest-") as folder:
        path = Path(folder, SOURCE_NAME)

        def kernel_with(line: str) -> Kernel:
            path.write_text(f"{heading}\n{program.source(line)}", encoding="utf-8")
            return load_code(path, target)[KERNEL]

        try:
            kernel = kernel_with(text)
            is_same = kernel.code_object.read(kernel.entry + program.offset, len(original)) == original
        except BadInputError:
            is_same = False
        return kernel if is_same else kernel_with(f".long {words}  // {text}"), path.read_text(encoding="utf-8")


def _effect(row: Executed) -> object:
    """Without the addresses, which the test has its own of, and the fields of MODE that it does not set up."""
    writes = {
        name: (write.lanes, write.values[lane_flags(write.lanes, len(write.values))].tolist())
        for name, write in row.writes.items()
    }
    if "mode" in writes:
        writes["mode"] = 0, int(row.writes["mode"].values[0]) & mode.TRANSLATED_FIELDS
    return writes, [
        (each.space, each.store, each.lanes.tolist(), np.asarray(each.data).tolist()) for each in row.memory
    ]


def _heading(situation: Situation, program: Program, blamed: Site, is_proved: bool) -> Iterator[str]:
    target = situation.kernel.code_object.target.name
    yield f"{situation.row.instruction}"
    yield f"On {target}, in one wave of {situation.lanes} lanes with EXEC {situation.row.exec:#x}."
    yield f"It was {'proved' if is_proved else 'suspected'} to differ at pc {situation.row.pc:#x}, {blamed.place}."
    yield ""
    if program.vector_inputs:
        yield f"vectors.npy has a row for each lane, of {' '.join(program.vector_inputs)}."
    rows = [*program.vector_results, f"({' '.join(program.scalar_results) or 'no scalars'})"]
    yield f"The rows of results.npy are {' '.join(rows)}."
    lane = next((each.lane for each in blamed.differences if each.lane is not None), 0)
    yield from ("", f"Inputs in lane {lane}:")
    for name in dict.fromkeys(situation.row.reads):
        yield f"  {name:8} {situation.registers[name][lane]:#010x}"
    yield from ("", "Results that differed:", f"  {'':16} {'lane':4} {'A':18} B")
    for each in blamed.differences:
        yield f"  {each.location:16} {'' if each.lane is None else each.lane:>4} {each.values[0]:18} {each.values[1]}"
    if blamed.unlisted_differences:
        yield f"  and {blamed.unlisted_differences:,} more"
