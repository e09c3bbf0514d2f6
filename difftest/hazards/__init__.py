"""Finds what would go wrong on hardware although it goes right here. docs/hazards.md describes the checks."""
