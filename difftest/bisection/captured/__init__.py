"""Brings the emulator into line with a capture from another machine, and judges captures that are not traces."""
