"""Finds the files that a source includes, without a compiler. It errs on the side of finding too many."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from difftest.files import read_input
from difftest.workload.reach import Reach

_QUOTE = rb'\\?"|\\22'  # also as a string of C or of LLVM IR spells it
_DIRECTIVE = re.compile(
    rb"(?:#[ \t]*(?:include(?:_next)?|import|(?P<embed>embed))|\.include|(?P<incbin>\.incbin))\b[ \t]*"
    rb'(?:(?:%b|<)(?P<name>[^"<>\\\n\0]+)(?:%b|>))?' % (_QUOTE, _QUOTE),
    re.IGNORECASE,
)
_COMMENT = re.compile(rb"\s*(?:;|//|/\*|\*|#\s)")


@dataclass
class Includes:
    files: list[Path] = field(default_factory=list)
    has_computed_name: bool = False  # a macro gives it
    has_missing_file: bool = False  # the compiler may find it elsewhere

    @property
    def are_all_known(self) -> bool:
        return not (self.has_computed_name or self.has_missing_file)


def includes_of(source: Path, reach: Reach | None) -> Includes:
    """A file that is out of reach is refused before it is read."""
    source = source.resolve() if source.is_symlink() else source  # as the compiler is given it
    found, pending, seen = Includes(), [source], set[tuple[Path, Path]]()
    while pending:
        text = read_input(path := pending.pop())
        for directive in _DIRECTIVE.finditer(text):
            if not directive["name"]:
                found.has_computed_name |= not _COMMENT.match(text, text.rfind(b"\n", 0, directive.start()) + 1)
                continue
            candidates = (folder / os.fsdecode(directive["name"]) for folder in (path.parent, source.parent))
            files = list(dict.fromkeys(filter(os.path.isfile, candidates)))
            found.has_missing_file |= not files
            for file in map(reach.checked, files) if reach else files:
                found.files.append(file)
                place = file.parent.resolve(), file.resolve()
                if not (directive["embed"] or directive["incbin"] or place in seen):
                    seen.add(place)
                    pending.append(file)
    return found
