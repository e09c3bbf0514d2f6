"""What the readers of text files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from difftest.errors import BadInputError
from difftest.workload.tensile.case import GemmRequest
from difftest.workload.tensile.solution import Solution


@dataclass(frozen=True)
class Captured(GemmRequest):
    """A request that stands on a line of a file."""

    path: Path
    line: int

    def label(self, solution: Solution) -> str:
        return f"{self.path.name}:{self.line}"

    def arguments(self, solution: Solution, library: Path) -> list[str]:
        return [str(self.path), "--line", str(self.line), "--library", str(library)]

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except (BadInputError, ValueError) as error:
            raise BadInputError(f"{self.path}:{self.line}: {error}") from error
        except KeyError as error:
            raise BadInputError(f"{self.path}:{self.line}: {error} is missing") from error
