"""Decides when the runs of a block are worth fusing, and when they must be fused again."""

import os
from collections import Counter
from collections.abc import Callable

from difftest.machine.blocks import CodeBlock, Entries
from difftest.machine.profile import Profile, Sample

_RUNS_UNTIL_HOT = 4096  # of a block; by then, loading it fused from the cache has paid for itself
_RUNS_THAT_REPAY_FUSING = 250_000  # an instruction takes about 1 ms to fuse, and then saves a few ns
_GAIN_WITH_INSTRUMENT = 2  # it saves far more, but also takes longer to compile


def forced_tier() -> str | None:
    """DIFFTEST_TIER is `handlers` or `fused`, to test or to rule out one of them."""
    return os.environ.get("DIFFTEST_TIER")


def _patience(block: CodeBlock) -> int:
    """It doubles while a plan holds. Executions after a launch's last look are never counted."""
    return max(block.executions, 1)


class Tiers:
    """A translation's. `progress` is the share of the launch that is done."""

    def __init__(self, forced: str | None, has_instrument: bool) -> None:
        self.forced, self._gain = forced, _GAIN_WITH_INSTRUMENT if has_instrument else 1
        self.runs_until_hot = 0 if forced == "fused" else _RUNS_UNTIL_HOT
        self.has_news = False
        self._profiles: dict[Entries, Profile] = {}
        self._executions = Counter[int]()  # by the pc of a block
        self.earlier_executions = Counter[int]()  # in other processes

    @property
    def all_executions(self) -> Counter[int]:
        return self.earlier_executions + self._executions

    def note_hot(
        self, block: CodeBlock, runs: int, progress: float, profile_of: Callable[[CodeBlock], Profile]
    ) -> tuple[CodeBlock, int]:
        """It has run so many times more. Returns the block to run from now on, and when to ask again."""
        block.executions += runs
        before, is_slow = self._executions[block.entries.pc], bool(block.unfused or not block.runs)
        self._executions[block.entries.pc] += runs
        self.has_news |= is_slow and (before + runs).bit_length() > before.bit_length()
        may_gain = is_slow and self._repays(block, progress)
        if block.entries not in self._profiles:
            is_from_image = not block.entries.forms
            if is_from_image and not (may_gain or any(block.failing_runs())):
                return block, _patience(block)
            self._profiles[block.entries] = profile_of(block)
        if is_new := (profile := self._profiles[block.entries]).learn(block):
            plan, counter, block.header.counter, self.has_news = profile.plan(), block.header.counter, 0, True
            if plan or block.runs:
                block = CodeBlock(block.key, block.entries, counter * bool(plan), plan)
        for first in block.unfused if is_new or may_gain else ():
            self._fuse(block, first, progress)
        return block, max(self.runs_until_hot // 4, 1) if is_new else _patience(block)

    def take_sample(self, block: CodeBlock, first: int, sample: Sample, progress: float) -> None:
        if first in block.unfused:
            self._profiles[block.entries].take_sample(block.runs[first], sample)
            self._fuse(block, first, progress)

    def _repays(self, block: CodeBlock, progress: float) -> bool:
        """A command that is run again and again gets there too, once it has lost as much time as fusing takes."""
        expected = self.earlier_executions[block.entries.pc] + self._executions[block.entries.pc] / progress
        return self.forced == "fused" or expected * self._gain >= _RUNS_THAT_REPAY_FUSING

    def _fuse(self, block: CodeBlock, first: int, progress: float) -> None:
        if run := self._profiles[block.entries].fused_run(block.runs[first]):
            is_wanted = self._repays(block, progress) or run.is_compiled()
            block.start_run_with(first, run.handler() if is_wanted else None)
            self.has_news |= is_wanted
