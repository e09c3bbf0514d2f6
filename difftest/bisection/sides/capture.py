"""What another tool recorded."""

from typing import Self

from difftest.bisection.side import Against, GivesRows
from difftest.machine.start import describe_dispatches
from difftest.trace.importers.formats import Capture, open_capture


class Recorded(GivesRows):
    precedence = 2

    def __init__(self, capture: Capture) -> None:
        self.name, self._capture = capture.name, capture

    @classmethod
    def open(cls, against: Against) -> Self | None:
        given = open_capture(against.path, describe_dispatches(against.workload)) if against.path else against.given
        return cls(given) if isinstance(given, Capture) else None

    def rows(self) -> Capture:
        return self._capture
