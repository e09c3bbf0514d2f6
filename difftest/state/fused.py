"""What is known at compile time about a wave's registers, within a run of instructions that share one function."""

from collections.abc import Callable

from difftest.jit.builder import builder
from difftest.jit.values import U32, U64


class KnownRegisters:
    """Every write still goes to the wave, so a run can stop anywhere. Later reads just need not wait for it."""

    def __init__(self, exec_is_full: bool) -> None:
        self.exec_is_full = exec_is_full
        self.before_jump: Callable[[U64], None] | None = None  # a run that is a loop may take the jump itself
        self._vectors: dict[int, U32] = {}  # by byte offset in the wave
        self._depth = builder().depth
        self._inputs, self._written = list[int](), set[int | None]()

    @property
    def updated(self) -> list[int]:
        """Those that were read, and only then written."""
        return [offset for offset in dict.fromkeys(self._inputs) if offset in self._written]

    def recall(self, offset: int | None) -> U32 | None:
        """Inside an instruction's own run-time branch or loop, nothing is taken as known."""
        if offset is None or builder().depth > self._depth:
            return None
        if offset not in self._written:
            self._inputs.append(offset)
        return self._vectors.get(offset)

    def remember(self, offset: int | None, value: U32) -> None:
        if offset is not None and builder().depth == self._depth:
            self._vectors[offset] = value

    def forget(self, offset: int | None = None) -> None:
        """It is being written. Without an offset, any vector register may be."""
        self._written.add(offset)
        if offset is None:
            self._vectors.clear()
        else:
            self._vectors.pop(offset, None)
