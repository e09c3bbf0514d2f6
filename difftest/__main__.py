"""The difftest command as a process. `python -m difftest` is the same."""

import gc
import os
import sys


def main() -> None:
    # Imports make a few hundred thousand objects that live to the end, and collecting among them is time lost.
    gc.set_threshold(400_000)
    # Idle BLAS threads would otherwise spin for a tenth of a second, on the cores that the emulator wants.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    from difftest.cli import main as cli

    status = cli.main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
