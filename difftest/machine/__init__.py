"""Runs a workload: start state, translation, scheduling and recording."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest.machine.execution import execute

__all__ = ["execute"]


def __getattr__(name: str) -> Any:
    """Commands that only read traces import this package too, and should not pay for LLVM."""
    if name != "execute":
        raise AttributeError(name)
    from difftest.machine.execution import execute

    return execute
