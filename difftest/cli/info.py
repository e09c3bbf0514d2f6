"""difftest info"""

from pathlib import Path

from difftest.api import info as api
from difftest.cli.waiting import spinning


def info(file: Path, /, *, kernel: str | None = None, target: str | None = None) -> None:
    """Describe a code object, bundle, manifest, TensileLite library or trace.

    Parameters
    ----------
    file
        The file to describe.
    kernel
        Describe this kernel in detail: a name, or in a library a solution's index.
    target
        Of a bundle, describe only the code for this GPU.
    """
    with spinning():
        text = api.info(file, kernel=kernel, target=target)
    print(text)
