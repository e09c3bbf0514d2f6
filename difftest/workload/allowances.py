"""Findings that a user accepts, each written as KIND or KIND:KERNEL."""

from collections.abc import Collection, Iterable

from difftest.errors import BadInputError
from difftest.kernel_names import kernel_matches

OVER_READ, XNACK = "over-read", "xnack"
KINDS = ("missing-wait", "race", "uninitialized", "out-of-bounds", OVER_READ, "wait-states", XNACK)


def allowances(given: str | Iterable[str]) -> tuple[str, ...]:
    """Checked, and without repeats."""
    texts = tuple(dict.fromkeys([given] if isinstance(given, str) else given))
    for text in texts:
        kind, colon, glob = str(text).partition(":")
        if kind not in KINDS:
            raise BadInputError(f"cannot allow {kind!r}; the kinds that do not stop a run are {', '.join(KINDS)}")
        if colon and not glob:
            raise BadInputError(f"cannot allow {text!r}; put a kernel's name or a glob after the colon")
    return texts


def is_allowed(texts: Iterable[str], kinds: Collection[str], kernel: str) -> bool:
    """For a finding that goes by these names."""
    parts = (text.partition(":") for text in texts)
    return any(kind in kinds and kernel_matches(kernel, glob or "*") for kind, _, glob in parts)
