"""A compiled kernel loses one `s_nop`, `v_nop` or wait. If LLVM would put one back on its path, it must be found."""

import random
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import difftest
from difftest.hazards.checkers.missing_waits import MissingWaits
from difftest.hazards.checkers.wait_states import WaitStates
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from tests.hazards import oracle, products
from tests.hazards.excuses import excuse
from tests.hazards.oracle import Machine
from tests.programs import generator
from tests.programs.test_programs import EXACT, PRELUDE, THREADS, buffers

MACHINES = [
    *(Machine(target, 64) for target in ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950")),
    *(Machine(target, 32) for target in ("gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1201", "gfx1250")),
    *(Machine(target, 64) for target in ("gfx1010", "gfx1100", "gfx1201")),
    *(Machine(target, 32, mode_2=True) for target in ("gfx1201", "gfx1250")),
]
_CLANG = "clang-22 -x cl -cl-std=CL2.0 --target=amdgcn-amd-amdhsa -nogpulib -O2 -S -emit-llvm -o - -"
_INSTRUCTION = re.compile(r"\t[a-z]")


class Removal(NamedTuple):
    place: str
    is_found: bool
    excuse: str | None  # why it need not be


def _described(finding):
    return finding.other_instruction, finding.instruction, finding.cure


class Subject:
    """An even seed gives a random C program, and an odd one a kernel of matrix products."""

    def __init__(self, machine, seed):
        self.machine, self.seed = machine, seed
        source = products.program(seed, *machine[:2]) if seed % 2 else PRELUDE + generator.program(seed)
        options = [f"-mcpu={machine.target}", *EXACT, *["-mwavefrontsize64"] * (machine.lanes == 64)]
        command = [*_CLANG.split(), *options]
        module = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
        self.lines = machine.llc(module).splitlines()
        end = self.lines.index("\t.amdgpu_metadata")
        self.places = [number for number, line in enumerate(self.lines[:end]) if _INSTRUCTION.match(line)]
        mir = machine.llc(module, "-stop-after=branch-relaxation")
        self.instructions = [instruction for body in oracle.bodies(mir) for instruction in body]
        assert len(self.instructions) == len(self.places), (len(self.instructions), len(self.places))
        self.path, self.untouched = self._path(), self.findings()

    def _workload(self, lines):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "program.s"
            source.write_text("\n".join(lines))
            wave64 = ["-mwavefrontsize64"] * (self.machine.lanes == 64)
            kernel = difftest.load(source, self.machine.target, options=wave64)[f"program{self.seed}"]
        return kernel.workload(workgroups=1, workgroup_size=THREADS, args=buffers(self.seed))

    def _path(self):
        """The first wave's, as indexes of instructions. A label before each instruction tells its pc."""
        lines = self.lines.copy()
        for index, place in enumerate(self.places):
            lines[place] = f"at{index}:{lines[place]}"
        workload = self._workload(lines)
        symbols = workload.dispatches[0].kernel.code_object.symbols.between(0, 1 << 32)
        indexes = {each.address: int(each.name[2:]) for each in symbols if re.fullmatch(r"at\d+", each.name)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "wave.arrow"
            difftest.run(workload, trace=path, filter=Filter(waves=(0,)), hazards=False, arithmetic="fast")
            return [indexes[pc] for pc in Trace.open(path).to_arrow()["pc"].to_pylist() if pc in indexes]

    def findings(self, without=None):
        lines = [line for number, line in enumerate(self.lines) if without is None or number != self.places[without]]
        outcome = execute(self._workload(lines), Settings(arithmetic="fast", checks=(MissingWaits, WaitStates)))
        assert not outcome.findings
        return [finding for finding in outcome.hazards.findings if not finding.over_read]

    def removals(self, most):
        """Of a sample, those that LLVM would undo."""
        waits = sorted({index for index in self.path if oracle.is_padding(self.instructions[index])})
        chosen = random.Random(self.seed).sample(waits, min(most, len(waits)))
        whole, *paths = ([index for index in self.path if index != lost] for lost in (None, *chosen))
        as_mir = ([self.instructions[index] for index in path] for path in (whole, *paths))
        for lost, path, restored in zip(chosen, paths, oracle.restored(self.machine, *as_mir), strict=True):
            if restored:
                texts = [self.lines[self.places[index]].partition(";")[0].strip() for index in path]
                reasons = [excuse(wait, texts[:step], texts[step]) for step, wait in restored]
                step, wait = restored[reasons.index(None) if None in reasons else 0]
                place = f"`{wait}`: {'; '.join(texts[max(step - 8, 0) : step + 1])}"
                yield Removal(place, self._is_found(lost), None if None in reasons else reasons[0])

    def _is_found(self, lost):
        return bool(Counter(map(_described, self.findings(lost))) - Counter(map(_described, self.untouched)))
