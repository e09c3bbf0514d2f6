"""One module for each checker. A subclass of `Checker` in a new module here runs whenever hazards are checked."""

from difftest.hazards.monitor import HazardMonitor
from difftest.hazards.plugin import Plugin


class Checker(Plugin):
    """The class itself is what `Settings.checks` holds. `Plugin` describes its hooks."""

    monitor = HazardMonitor
