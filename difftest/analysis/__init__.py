"""From traces and outputs to evidence. It runs nothing."""
