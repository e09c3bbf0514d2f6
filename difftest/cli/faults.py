"""difftest faults"""

from difftest.semantics.faults import FAULTS


def faults() -> None:
    """List the fault models, for `run --fault NAME` and `bisect --against fault:NAME`."""
    width = max(map(len, FAULTS), default=0)
    for name, model in FAULTS.items():
        print(f"{name:{width}}  {model.summary}")
