"""Tells manifests from other TOML files. The pytest plugin uses it, so it imports nothing heavy."""

import re
from collections.abc import Iterable
from pathlib import Path

from difftest.errors import BadInputError

_KEYS = re.compile(rb"""(?:^|[\[{,])[ \t]*["']?(dispatch|buffers|workgroups|workgroup_size)["']?[ \t]*[\].=]""", re.M)


def _keys_in(path: Path) -> set[bytes]:
    """Found without parsing, so that a manifest with a syntax error is reported and not passed over."""
    if path.suffix.lower() != ".toml" or path.name == "pyproject.toml" or not path.is_file():
        return set()
    return set(_KEYS.findall(path.read_bytes()))


def is_plainly_manifest(path: Path) -> bool:
    """It must speak of workgroups, as other tools' files do not, and one misspelt key must not hide it."""
    keys = _keys_in(path)
    return len(keys) >= 2 and any(key.startswith(b"workgroup") for key in keys)


def _may_be_manifest(path: Path) -> bool:
    return b"dispatch" in _keys_in(path) or is_plainly_manifest(path)


def manifests_under(roots: Iterable[Path]) -> list[Path]:
    """These folders were named as holding manifests, so whatever may be one counts."""
    found = []
    for root in roots:
        if not root.exists():
            raise BadInputError(f"{root} does not exist")
        found += sorted(filter(_may_be_manifest, root.rglob("*"))) if root.is_dir() else [root]
    return list(dict.fromkeys(found))
