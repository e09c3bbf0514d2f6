"""The files that a workload may read. It may come from a stranger, and what it reads can show in a report."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from difftest.errors import BadInputError
from difftest.files import reading

VARIABLE = "DIFFTEST_READ"
_MARKERS = ".difftest-root", ".git"  # each makes the folder that holds it the top of a project


@dataclass(frozen=True)
class Reach:
    """All its paths are real ones, with no symbolic link in them."""

    own: tuple[Path, ...]  # folders, without what is hidden in them, such as .git, .env and .ssh
    named: tuple[Path, ...]  # by the user, and whole

    @classmethod
    def around(cls, folder: Path) -> Self:
        folder = _real(folder)
        named = (Path(each).expanduser() for each in os.environ.get(VARIABLE, "").split(os.pathsep) if each)
        return cls((folder, *(top for marker in _MARKERS for top in _top(folder, marker))), tuple(map(_real, named)))

    def holds(self, path: Path) -> bool:
        real = _real(path)
        inside = (real.relative_to(folder) for folder in self.own if real.is_relative_to(folder))
        return any(map(real.is_relative_to, self.named)) or any(not any(map(_is_hidden, each.parts)) for each in inside)

    def checked(self, path: Path) -> Path:
        if self.holds(path):
            return path
        real = _real(path)
        subject = f"{path}" if real == path.absolute() else f"{path}, which is {real},"
        is_hidden = any(map(real.is_relative_to, self.own))
        place = "is hidden, or in a hidden folder" if is_hidden else f"is outside {self.own[-1]}"
        raise BadInputError(f"{subject} {place}. If you trust the workload, set {VARIABLE}={real.parent}")

    def own_files(self) -> Iterator[Path]:
        for folder, folders, names in (each for root in self.own for each in os.walk(root)):
            folders[:] = [name for name in folders if not _is_hidden(name)]
            paths = (Path(folder, name) for name in names if not _is_hidden(name))
            yield from (path for path in paths if not path.is_symlink())


def _top(folder: Path, marker: str) -> list[Path]:
    """Some people keep their whole home in Git. And as for Git itself, another user's repository is not theirs."""
    root = next((each for each in (folder, *folder.parents) if os.path.lexists(each / marker)), None)
    if root is None or _real(Path.home()).is_relative_to(root):
        return []
    return [root] if (root / marker).lstat().st_uid in (os.getuid(), folder.stat().st_uid) else []


def _real(path: Path) -> Path:
    with reading(path):
        return Path(os.path.realpath(path))


def _is_hidden(name: str) -> bool:
    return name.startswith(".")
