"""Differential testing for AMD GPU code. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest.analysis.verdict import Verdict as Verdict
    from difftest.api.bisect import bisect as bisect
    from difftest.api.check import check as check
    from difftest.api.compare import compare as compare
    from difftest.api.launch import KernelFaultError as KernelFaultError
    from difftest.api.launch import load as load
    from difftest.api.replay import replay as replay
    from difftest.api.run import run as run
    from difftest.errors import BadInputError as BadInputError
    from difftest.errors import DifftestError as DifftestError
    from difftest.errors import UnsupportedError as UnsupportedError
    from difftest.semantics.faults import add_fault as add_fault
    from difftest.trace.header import Filter as Filter
    from difftest.trace.reader import Trace as Trace
    from difftest.workload.manifest import load_workload as load_workload

# Each name is imported on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "BadInputError": "errors",
    "DifftestError": "errors",
    "Filter": "trace.header",
    "KernelFaultError": "api.launch",
    "Trace": "trace.reader",
    "UnsupportedError": "errors",
    "Verdict": "analysis.verdict",
    "add_fault": "semantics.faults",
    "bisect": "api.bisect",
    "check": "api.check",
    "compare": "api.compare",
    "load": "api.launch",
    "load_workload": "workload.manifest",
    "replay": "api.replay",
    "run": "api.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(importlib.import_module(f"difftest.{_HOMES[name]}"), name)
