"""What a workload can be held against. A side says what it can do by the classes that it derives from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

from difftest.analysis.elements import Outputs, outputs_of
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload

if TYPE_CHECKING:
    from difftest.trace.importers.formats import Capture  # pyarrow takes long to import

TIMEOUT = 300.0  # seconds


class Crash(NamedTuple):
    """A run that left no outputs."""

    reason: str


Executor = Callable[[Workload], Outputs | Crash]


class Against(NamedTuple):
    """What the user asked for."""

    given: "Given"
    workload: Workload
    timeout: float = TIMEOUT
    load: Callable[[Path], Workload] = load_workload

    def after(self, prefix: str) -> str | None:
        is_prefixed = isinstance(self.given, str) and self.given.startswith(prefix)
        return str(self.given).removeprefix(prefix) if is_prefixed else None

    @property
    def path(self) -> Path | None:
        return Path(self.given) if isinstance(self.given, str) else None


class Side:
    kinds: ClassVar[list[type["Side"]]] = []
    precedence: ClassVar[int] = 0  # lower ones are asked first
    is_machine: ClassVar[bool] = True  # so a hazard of the kernel may show on it
    is_named_by_text = True  # `name` opens it again
    name: str

    def __init_subclass__(cls) -> None:
        Side.kinds.append(cls)

    @classmethod
    def open(cls, against: Against) -> Self | None:
        """None if this is not the kind that was asked for."""
        return None


Given: TypeAlias = "Side | Capture | Workload | Executor | Path | str | None"


class GivesOutputs(Side, ABC):
    @abstractmethod
    def outputs(self, workload: Workload) -> Outputs:
        """The final contents of some of its buffers."""


class GivesRows(Side, ABC):
    @abstractmethod
    def rows(self) -> "Capture": ...


class RunsWorkloads(Side, ABC):
    @abstractmethod
    def run(self, workload: Workload) -> Outputs | Crash:
        """Any workload, whose buffers it may change."""


@dataclass
class IsEmulated(Side):
    """Our own emulator runs it, so it can do all that the others can."""

    is_machine = False
    name: str
    build: Workload | None = None  # in place of the first side's workload
    faults: tuple[str, ...] = ()

    def counterpart(self, workload: Workload, settings: Settings) -> tuple[Workload, Settings]:
        return self.build or replace(workload, name=self.name), replace(settings, faults=self.faults)

    def run(self, workload: Workload, settings: Settings) -> Outputs | Crash:
        findings = execute(workload, replace(settings, faults=self.faults)).findings
        return Crash(findings[0].message) if findings else outputs_of(workload)
