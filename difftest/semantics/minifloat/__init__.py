"""Floats of 8, 6 and 4 bits."""
