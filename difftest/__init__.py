"""Differential testing for AMD GPU code. docs/python.md describes this interface."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that a command pays only for the libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
