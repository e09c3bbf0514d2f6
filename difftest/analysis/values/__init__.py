"""Which instruction made each value of a run, and which of those values are to be doubted."""
