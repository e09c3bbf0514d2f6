"""Holds the launches that `difftest replay` builds against those of the real libraries."""
