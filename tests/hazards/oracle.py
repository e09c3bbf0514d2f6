"""Asks LLVM whether a wave's path needs a wait that is not there. It shares no code with the checkers.

The path is laid out as one straight line of machine IR, and LLVM's own passes pad that again.
"""

import re
import subprocess
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

_PASSES = "si-insert-waitcnts,post-RA-hazard-rec,amdgpu-wait-sgpr-hazards"
_PADDING = re.compile(r"S_NOP|V_NOP|S_WAITCNT|S_WAIT_")
_NO_CODE = re.compile(
    r"(.* = )?(KILL|IMPLICIT_DEF|BUNDLE|CFI_INSTRUCTION|WAVE_BARRIER|ATOMIC_FENCE|SI_MASKED_UNREACHABLE)\b"
)
_NO_INSTRUCTION = "bb.", "successors:", "liveins:", "}", ";"
_REFERENCES = re.compile(r" :: .*| \{$|\b(renamable|killed|internal|frame-setup|frame-destroy) ")
_SYMBOL = re.compile(r"target-flags\(\S+\) [^,]+")
_TRANSFER = re.compile(r"S_C?BRANCH|SI_CALL|S_SETPC|S_SET_PC|SI_TCRETURN")


class CrashError(Exception):
    pass


class Machine(NamedTuple):
    target: str
    lanes: int
    mode_2: bool = False

    def __str__(self):
        return f"{self.target}, wave{self.lanes}" + ", mode 2" * self.mode_2

    def llc(self, source, *options):
        command = ["llc-22", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={self.target}", f"-mattr=+wavefrontsize{self.lanes}"]
        command += [*["-amdgpu-expert-scheduling-mode"] * self.mode_2, *options, "-o", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode < 0:
            raise CrashError(f"LLVM crashes with signal {-done.returncode}")
        assert done.returncode == 0, done.stderr
        return done.stdout


def bodies(mir):
    """The instructions of each function."""
    for body in re.findall(r"^body: +\|\n(.*?)^\.\.\.", mir, re.DOTALL | re.MULTILINE):
        lines = (_SYMBOL.sub("0", _REFERENCES.sub("", line.strip())) for line in body.splitlines())
        yield [line for line in lines if line and not line.startswith(_NO_INSTRUCTION) and not _NO_CODE.match(line)]


def is_padding(instruction):
    return bool(_PADDING.match(instruction))


def _function(number, path):
    """Every branch, call and return goes on to the next instruction."""
    lines, block = ["bb.0:"], 0
    for instruction in path:
        if _TRANSFER.search(instruction):
            block += 1
            branch = (
                re.sub(r"%bb\.\d+", f"%bb.{block}", instruction) if "%bb" in instruction else f"S_BRANCH %bb.{block}"
            )
            lines += [branch, f"bb.{block}:"]
        else:
            lines.append(instruction)
    body = re.sub(r"(implicit[-a-z ]* \$vcc)_lo", r"\1", "\n".join(f"  {line}" for line in lines))  # for the parser
    return f"---\nname: f{number}\nmachineFunctionInfo:\n  isEntryFunction: true\nbody: |\n{body}\n...\n"


def _is_work(instruction):
    return not (is_padding(instruction) or instruction.startswith("S_SETREG"))  # the passes set modes again


def _placed_padding(path):
    """Each wait, with the number of other instructions before it."""
    places = accumulate(map(_is_work, path))
    return Counter((place, each) for place, each in zip(places, path, strict=True) if is_padding(each))


def restored(machine, whole, *paths):
    """For each path, the waits that LLVM adds to it and not to the whole one, each with the step that it guards."""
    every = [whole, *paths]
    stubs = "".join(f"  define amdgpu_kernel void @f{number}() {{ ret void }}\n" for number in range(len(every)))
    mir = f"--- |\n{stubs}...\n" + "".join(_function(*each) for each in enumerate(every))
    padded = bodies(machine.llc(mir, "-x", "mir", f"-run-pass={_PASSES}"))
    anyway, *added = (_placed_padding(after) - _placed_padding(path) for path, after in zip(every, padded, strict=True))
    for path, own in zip(paths, added, strict=True):
        steps = [step for step, instruction in enumerate(path) if _is_work(instruction)]
        yield [(steps[place], wait) for place, wait in sorted(own - anyway)]
