"""The two things that a differing row can come to: someone's blame, or an excuse."""

from dataclasses import dataclass, field

from difftest.analysis.code import CodeMap
from difftest.analysis.effects import Effects, Pair
from difftest.analysis.history import RegisterHistory
from difftest.analysis.observations import Difference, DivergenceKind
from difftest.analysis.relocation import Relocation
from difftest.analysis.remarks import Dependence, Remark
from difftest.trace.row import Row
from difftest.trace.wave import Wave


class Twins:
    """One wave as each side ran it."""

    def __init__(self, waves: tuple[Wave, Wave], code: CodeMap, relocation: Relocation) -> None:
        self.waves = waves
        self.code = code
        self.relocation = relocation
        self.headers = [wave.waves.header for wave in waves]
        self.histories = [RegisterHistory(wave) for wave in waves]

    def changed(self, pair: Pair) -> bool:
        return any(row.pc in self.code.changed[side] for side, row in pair.present)


@dataclass(frozen=True)
class Blame:
    twins: Twins
    pair: Pair
    kind: DivergenceKind
    effects: Effects = field(default_factory=Effects)
    doubts: tuple[Remark, ...] = ()  # empty only if it is proved
    differences: tuple[Difference, ...] = ()  # those that are not among the effects
    symptom: Row | None = None

    @property
    def rank(self) -> tuple[object, ...]:
        """Proved before suspected, and then earliest first. The order of neither file plays a part."""
        row = self.pair.left
        return bool(self.doubts), row.key.dispatch, row.epoch, row.step, row.key, self.symptom is None


@dataclass(frozen=True)
class Excuse:
    """Why a value may differ without anything being wrong. It passes to whatever is computed from that value."""

    source: Remark
    suspect: Blame | None = None  # who answers for it, should it reach global memory or steer a branch

    @property
    def pointer(self) -> bool:
        return self.source == Dependence("pointer")


POINTER = Excuse(Dependence("pointer"))
