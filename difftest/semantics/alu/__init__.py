"""Arithmetic and logic, for the scalar and the vector unit alike."""
