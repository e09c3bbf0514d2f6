"""Readers of what other tools capture. docs/captures.md describes each format."""
