"""Finds where a workload first diverges from another side."""
