"""Looks inside an executor that gives only outputs, by rewriting the kernel so that it dumps its own state."""
