"""The difftest command as a process. `python -m difftest` is the same."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def _exit_without_teardown(statuses: list[int]) -> None:
    """Python would go on to free every module, object by object."""
    with suppress(OSError, ValueError):  # it then reports the stream that it cannot write
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        for status in statuses:
            os._exit(status)


def main() -> None:
    # Imports make a few hundred thousand objects that live to the end, and collecting among them is time lost.
    gc.set_threshold(400_000)
    # Idle BLAS threads would otherwise spin for a tenth of a second, on the cores that the emulator wants.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if sys.argv[1:2] == ["replay"]:  # on a busy host, its many small products would spend longer waiting than working
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    statuses: list[int] = []
    atexit.register(_exit_without_teardown, statuses)  # first, so that it runs after every library's
    from difftest.cli import main as cli

    statuses.append(status := cli.main())
    sys.exit(status)


if __name__ == "__main__":
    main()
