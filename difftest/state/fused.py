"""What is known at compile time about a wave's registers, within a run of instructions that share one function."""

from difftest.jit.builder import builder
from difftest.jit.values import U32


class KnownRegisters:
    """Every write still goes to the wave, so a run can stop anywhere. Later reads just need not wait for it."""

    def __init__(self, exec_is_full: bool) -> None:
        self.exec_is_full = exec_is_full
        self._vectors: dict[int, U32] = {}  # by byte offset in the wave

    def recall(self, offset: int | None) -> U32 | None:
        """Inside a run-time branch or loop, nothing is taken as known."""
        return None if offset is None or builder().depth else self._vectors.get(offset)

    def remember(self, offset: int | None, value: U32) -> None:
        if offset is not None and not builder().depth:
            self._vectors[offset] = value

    def forget(self, offset: int | None = None) -> None:
        """Without an offset, every vector register."""
        if offset is None:
            self._vectors.clear()
        else:
            self._vectors.pop(offset, None)
