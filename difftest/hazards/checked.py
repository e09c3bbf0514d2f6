"""Every checker, as `Settings.checks` takes them."""

import importlib
import pkgutil

from difftest.hazards import checkers

_MODULES = [
    importlib.import_module(each.name) for each in pkgutil.iter_modules(checkers.__path__, f"{checkers.__name__}.")
]
CHECKS = tuple(
    each for module in _MODULES for each in checkers.Checker.__subclasses__() if each.__module__ == module.__name__
)
