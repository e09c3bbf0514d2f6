"""Differential testing for AMD GPU code."""
