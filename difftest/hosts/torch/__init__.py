"""The CPU build of torch, made to answer as if it had an AMD GPU."""
