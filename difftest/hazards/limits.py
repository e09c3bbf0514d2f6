"""Refuses a kernel that the emulator could run, but the checks cannot follow."""

from difftest.errors import UnsupportedError


def uncheckable(where: str) -> UnsupportedError:
    return UnsupportedError(f"hazards cannot be checked {where}; --no-hazards runs it unchecked")
