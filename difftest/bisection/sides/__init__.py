"""One module for each kind of side. All of them are imported."""

import importlib
import pkgutil
from pathlib import Path

from difftest.bisection.side import Against, Side
from difftest.errors import BadInputError

_FORMS = "a trace or capture, a folder of outputs, a workload's .toml file, fault:NAME or exec:COMMAND"


def open_side(against: Against) -> Side:
    if isinstance(against.given, Side):
        return against.given
    if isinstance(against.given, Path):
        against = against._replace(given=str(against.given))
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for kind in sorted(Side.kinds, key=lambda kind: kind.precedence):
        if side := kind.open(against):
            return side
    if path := against.path:
        raise BadInputError(f"{path} {'is not a trace' if path.exists() else 'does not exist'}; give {_FORMS}")
    raise BadInputError(
        f"a Python {type(against.given).__name__} is no side; give a Workload, a Trace, a function, or text"
    )
