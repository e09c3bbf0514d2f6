"""One instruction of a run, as a kernel of its own."""
