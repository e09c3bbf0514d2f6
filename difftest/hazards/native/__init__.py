"""The parts of the checks that are written in the lane language."""
