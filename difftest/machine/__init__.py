"""Runs a workload: start state, translation, scheduling and recording."""
