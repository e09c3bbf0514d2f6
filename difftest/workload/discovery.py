"""Tells manifests from other TOML files. The pytest plugin uses it, so it imports nothing heavy."""

import re
from collections.abc import Callable
from pathlib import Path

from difftest.errors import BadInputError
from difftest.files import files_under, read_input

_KEYS = re.compile(rb"""(?:^|[\[{,])[ \t]*["']?(dispatch|buffers|workgroups|workgroup_size)["']?[ \t]*[\].=]""", re.M)


def _keys_in(path: Path) -> set[bytes]:
    """Found without parsing, so that a manifest with bad syntax or encoding is reported and not passed over."""
    if path.suffix.lower() != ".toml" or path.name == "pyproject.toml":
        return set()
    return set(_KEYS.findall(read_input(path).replace(b"\0", b"")))  # UTF-16 pads its letters with zeros


def is_plainly_manifest(path: Path) -> bool:
    """It must speak of workgroups, as other tools' files do not, and one misspelt key must not hide it."""
    keys = _keys_in(path)
    return len(keys) >= 2 and any(key.startswith(b"workgroup") for key in keys)


def _may_be_manifest(path: Path) -> bool:
    return b"dispatch" in _keys_in(path) or is_plainly_manifest(path)


def _may_be_cut_short(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and (bool(_keys_in(path)) or not path.stat().st_size)


def manifests_under(root: Path, note: Callable[[str], None]) -> list[Path]:
    """This folder was named as holding manifests, so whatever may be one counts. `note` is told of the doubtful."""
    if not root.exists():
        raise BadInputError(f"{root} does not exist")
    if not root.is_dir():
        return [root]
    found = []
    for path in files_under(root):
        if _may_be_manifest(path):
            found.append(path)
        elif _may_be_cut_short(path):
            note(f"Not run: {path}, which has no dispatch.")
    if not found:
        note(f"{root} holds no manifest.")
    return found
