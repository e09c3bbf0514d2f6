"""Differential testing for AMD GPU code. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest.api.app import app as app
    from difftest.api.bisect import bisect as bisect
    from difftest.api.capture import capture as capture
    from difftest.api.check import check as check
    from difftest.api.compare import compare as compare
    from difftest.api.device import Device as Device
    from difftest.api.disasm import disasm as disasm
    from difftest.api.info import info as info
    from difftest.api.init import init as init
    from difftest.api.launch import Kernel as Kernel
    from difftest.api.launch import KernelFaultError as KernelFaultError
    from difftest.api.launch import launch as launch
    from difftest.api.launch import load as load
    from difftest.api.reduce import reduce as reduce
    from difftest.api.replay import replay as replay
    from difftest.api.run import run as run
    from difftest.api.show import show as show
    from difftest.api.testing import assert_agrees as assert_agrees
    from difftest.api.testing import expect as expect
    from difftest.api.why import why as why
    from difftest.bisection.side import Crash as Crash
    from difftest.errors import BadInputError as BadInputError
    from difftest.errors import DifftestError as DifftestError
    from difftest.errors import UnsupportedError as UnsupportedError
    from difftest.machine.outcome import Run as Run
    from difftest.report.formats import render as render
    from difftest.report.verdict import Verdict as Verdict
    from difftest.semantics.faults import FAULTS as FAULTS
    from difftest.semantics.faults import add_fault as add_fault
    from difftest.sweep.known_failures import KnownFailures as KnownFailures
    from difftest.sweep.workers import Sweep as Sweep
    from difftest.trace.header import Filter as Filter
    from difftest.trace.reader import Trace as Trace
    from difftest.workload.export import save_workload as save_workload
    from difftest.workload.manifest import load_workload as load_workload
    from difftest.workload.model import Workload as Workload
    from difftest.workload.tensile.problem import Size as Size
    from difftest.workload.tensile.sources.plan import Selection as Selection

# Each name is imported on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "BadInputError": "errors",
    "Crash": "bisection.side",
    "Device": "api.device",
    "DifftestError": "errors",
    "FAULTS": "semantics.faults",
    "Filter": "trace.header",
    "Kernel": "api.launch",
    "KernelFaultError": "api.launch",
    "KnownFailures": "sweep.known_failures",
    "Run": "machine.outcome",
    "Selection": "workload.tensile.sources.plan",
    "Size": "workload.tensile.problem",
    "Sweep": "sweep.workers",
    "Trace": "trace.reader",
    "UnsupportedError": "errors",
    "Verdict": "report.verdict",
    "Workload": "workload.model",
    "add_fault": "semantics.faults",
    "app": "api.app",
    "assert_agrees": "api.testing",
    "bisect": "api.bisect",
    "capture": "api.capture",
    "check": "api.check",
    "compare": "api.compare",
    "disasm": "api.disasm",
    "expect": "api.testing",
    "info": "api.info",
    "init": "api.init",
    "launch": "api.launch",
    "load": "api.launch",
    "load_workload": "workload.manifest",
    "reduce": "api.reduce",
    "render": "report.formats",
    "replay": "api.replay",
    "run": "api.run",
    "save_workload": "workload.export",
    "show": "api.show",
    "why": "api.why",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'difftest' has no attribute {name!r}")
    return getattr(importlib.import_module(f"difftest.{_HOMES[name]}"), name)
