"""Which of the code a run got to."""

from collections import defaultdict

from difftest.codeobject.kernel import Kernel

Span = tuple[int, int]  # the pcs of a block's first instruction and of its last


class ReachedCode(defaultdict[Kernel, set[Span]]):
    """The blocks that some wave entered. A dispatch that faults adds none, because it leaves blocks unfinished."""

    def __init__(self) -> None:
        super().__init__(set)
