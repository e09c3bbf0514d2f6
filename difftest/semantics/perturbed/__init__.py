"""Semantics whose rounding is perturbed, to measure how much of a result is noise. docs/tolerance.md has the method."""
