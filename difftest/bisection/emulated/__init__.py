"""Bisects against a side that is emulated too: another build, or a fault model."""
