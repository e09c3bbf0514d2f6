"""Another build, and a fault model."""

from typing import Self

from difftest.bisection.side import Against, IsEmulated
from difftest.workload.model import Workload
from difftest.workload.reuse import as_given


class OtherBuild(IsEmulated):
    precedence = 1  # a command may end in .toml too

    @classmethod
    def open(cls, against: Against) -> Self | None:
        path = against.path
        build = against.load(path) if path and path.suffix.lower() == ".toml" else against.given
        return cls(build.name, as_given(build)) if isinstance(build, Workload) else None


class UnderFault(IsEmulated):
    @classmethod
    def open(cls, against: Against) -> Self | None:
        model = against.after("fault:")
        return None if model is None else cls(f"fault:{model}", faults=(model,))
