"""difftest info"""

from pathlib import Path

from difftest.api import info as api
from difftest.cli.waiting import spinning


def info(file: Path, /, *, kernel: str | None = None, target: str | None = None) -> None:
    """Describe a code object, bundle, HIP program or library, source file, manifest, TensileLite library or trace.

    Parameters
    ----------
    file
        The file to describe.
    kernel
        Describe this kernel in detail: a name, or in a library a solution's index.
    target
        The GPU to build a source file for, or to take from a file that serves several.
    """
    with spinning():
        text = api.info(file, kernel=kernel, target=target)
    print(text)
