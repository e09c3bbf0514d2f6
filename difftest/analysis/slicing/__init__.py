"""The instructions behind an element, found by going backwards through a recorded run."""
