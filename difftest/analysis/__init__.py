"""Turns traces and outputs into a verdict."""
