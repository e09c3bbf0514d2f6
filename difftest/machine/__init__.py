"""The emulated GPU: its memory, start state, translation, scheduling and recording."""
