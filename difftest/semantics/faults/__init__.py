"""Fault models: bugs that other emulators really had, each as stand-ins for named functions of the right semantics."""

from difftest.semantics.faults import founding  # noqa: F401 (it registers its models)
from difftest.semantics.faults.models import FAULTS, add_fault, replacements_for

__all__ = ["FAULTS", "add_fault", "replacements_for"]
