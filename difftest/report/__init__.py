"""Renders a verdict for a terminal, a browser or a program."""
