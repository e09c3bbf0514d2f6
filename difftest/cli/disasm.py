"""difftest disasm"""

import sys
from pathlib import Path

from difftest.api import disasm as api
from difftest.cli.waiting import spinning
from difftest.wording import printable


def disasm(file: Path, /, *, kernel: str | None = None, target: str | None = None, host: bool = False) -> None:
    """List a code object's instructions, as `llvm-objdump -d` does.

    Parameters
    ----------
    file
        A code object, a bundle, a HIP program or library, a source file, or a manifest, whose kernels are listed.
    kernel
        List only this kernel.
    target
        The GPU to build a source file for, or to take from a bundle.
    host
        Show the host code that each instruction becomes.
    """
    with spinning():
        lines = api.disasm(file, kernel=kernel, target=target, host=host)
    print(f"\n{printable(str(file))}:\tfile format elf64-amdgpu\n\nDisassembly of section .text:")
    sys.stdout.writelines(f"{line}\n" for line in lines)
