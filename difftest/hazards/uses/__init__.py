"""What becomes of a loaded value, which is all that tells many an atomic load from a plain one in machine code."""
