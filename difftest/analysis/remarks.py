"""What evidence can say, as values. The class is what the judgement goes by; report/phrases.py words each topic."""

from dataclasses import dataclass
from typing import Any


@dataclass(init=False)
class Remark:
    topic: str
    facts: dict[str, Any]

    def __init__(self, topic: str, /, **facts: object) -> None:
        self.topic, self.facts = topic, facts


class Unseen(Remark):
    """A doubt: an input or an effect of the instruction was not observed."""


class Race(Remark):
    """A doubt: the result may depend on timing."""


class OtherMode(Remark):
    """A doubt: the sides may have run the instruction under different MODEs."""


class OtherStart(Remark):
    """A doubt: the sides were launched differently, in a way that can reach the instruction."""


class Inexact(Remark):
    """A doubt: the difference may be only rounding."""


class Alignment(Remark):
    """A doubt: the steps that were compared may not correspond."""


class Licence(Remark):
    """A doubt so grave that nothing is blamed: the sides may rightly differ there."""


class Dependence(Remark):
    """What an excused value comes from."""


class Shortfall(Remark):
    """Why two traces that show no difference may still hide one."""


class Obstacle(Remark):
    """Why nothing can be concluded."""


class Agreement(Remark):
    """How much was found to be the same."""


class Caveat(Remark):
    """A note that belongs in the summary."""


class Note(Remark):
    """Worth knowing, but it changes no judgement."""
