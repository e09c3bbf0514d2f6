"""Triton, with the emulator for its GPU."""
