"""The parts of the machine that are written in the lane language."""
