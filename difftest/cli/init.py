"""difftest init"""

from pathlib import Path

from difftest.api import init as api
from difftest.cli.waiting import spinning
from difftest.errors import BadInputError
from difftest.files import replacing


def init(code: Path, /, *, kernel: str | None = None, target: str | None = None, output: Path | None = None) -> None:
    """Write a manifest from a kernel's metadata.

    Parameters
    ----------
    code
        A code object, a bundle, a HIP program or library, a source file, or a folder of Triton's cache.
    kernel
        Its name, if there are several.
    target
        The GPU to build a source file for, or to take from a bundle.
    output
        The file to write, in place of the standard output. It must not exist.
    """
    if output and output.exists():
        raise BadInputError(f"will not write {output}: it exists")
    with spinning():
        manifest = api.init(code, kernel=kernel, target=target, folder=output.parent if output else ".")
    if output:
        with replacing(output) as temporary:
            temporary.write_text(manifest, encoding="utf-8")
    else:
        print(manifest, end="")
