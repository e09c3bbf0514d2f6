"""Where a probed wave keeps two words while the kernel runs: the address of its slot, and its count of visits."""

from typing import NamedTuple

from difftest.bisection.executor.assembly import Assembly, sgpr
from difftest.isa.instruction import IsaOperand

SCRATCH_BYTES = 8
VISIT = 1 << 16  # the count shares the second word with the 16 high bits of the address

_BORROWED = sgpr(0), sgpr(1)
_LANES = 30, 31


class InScalars(NamedTuple):
    """Each kind of stash has these members. Between `open` and `close`, the SGPRs of `words` hold the two words."""

    words: tuple[IsaOperand, IsaOperand]

    @property
    def registers(self) -> tuple[IsaOperand, ...]:
        """Those that hold nothing of the kernel's."""
        return self.words

    def fill(self, code: Assembly, words: tuple[IsaOperand, IsaOperand], idle: IsaOperand) -> None:
        """`idle` is a VGPR that holds zeros. The stash may be among `words`, but not the SGPR just below them."""
        below = sgpr(words[0].number - 1)
        code.alu("s_mov_b32", below, words[1])
        code.alu("s_mov_b32", self.words[0], words[0])
        code.alu("s_mov_b32", self.words[1], below)

    def open(self, code: Assembly, vector: IsaOperand) -> None:
        """May change SCC. `vector` is the VGPR that the dump gives up."""

    def close(self, code: Assembly, vector: IsaOperand, banks: int) -> None:
        """May change SCC. Leaves the VGPR banks at `banks`."""
        code.set_banks(banks)


class InLanes:
    """Two lanes of an idle VGPR. While it is open, s0 and s1 wait in lanes 0 and 1."""

    words = _BORROWED

    def __init__(self, vector: IsaOperand) -> None:
        self.registers = (vector,)

    def fill(self, code: Assembly, words: tuple[IsaOperand, IsaOperand], idle: IsaOperand) -> None:
        code.write_lanes(self.registers[0], _LANES, words)

    def open(self, code: Assembly, vector: IsaOperand) -> None:
        code.settle()
        _borrow(code, vector)

    def close(self, code: Assembly, vector: IsaOperand, banks: int) -> None:
        _give_back(code, vector)
        code.set_banks(banks)
        code.settle()


class InScratch:
    """For a kernel that leaves no register idle: such a VGPR lies in scratch memory, and changes places with one."""

    words = _BORROWED
    registers = ()

    def __init__(self, offset: int) -> None:
        self._own, self._kernels = offset, offset + 4

    def fill(self, code: Assembly, words: tuple[IsaOperand, IsaOperand], idle: IsaOperand) -> None:
        code.write_lanes(idle, _LANES, words)
        code.in_every_lane("scratch_store_dword", data0=idle, offset=self._own)
        code.write_lanes(idle, _LANES, (0, 0))

    def open(self, code: Assembly, vector: IsaOperand) -> None:
        code.settle()
        code.in_every_lane("scratch_store_dword", data0=vector, offset=self._kernels)
        code.in_every_lane("scratch_load_dword", vdst=vector, offset=self._own)
        _borrow(code, vector)

    def close(self, code: Assembly, vector: IsaOperand, banks: int) -> None:
        _give_back(code, vector)
        code.in_every_lane("scratch_store_dword", data0=vector, offset=self._own)
        code.in_every_lane("scratch_load_dword", vdst=vector, offset=self._kernels)
        code.set_banks(banks)


Stash = InScalars | InLanes | InScratch


def _borrow(code: Assembly, vector: IsaOperand) -> None:
    code.write_lanes(vector, (0, 1), _BORROWED)
    code.read_lanes(vector, _LANES, _BORROWED)


def _give_back(code: Assembly, vector: IsaOperand) -> None:
    code.write_lanes(vector, _LANES, _BORROWED)
    code.read_lanes(vector, (0, 1), _BORROWED)
