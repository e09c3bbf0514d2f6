"""Lists the instructions of a code object."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from difftest.codeobject import CodeObject
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError
from difftest.isa.instruction import Instruction
from difftest.isa.listing import Listing, ListingMark
from difftest.kernel_names import symbols_called
from difftest.wording import printable
from difftest.workload.build import load_code
from difftest.workload.reach import Reach


def disasm(
    file: Path | str, *, kernel: str | None = None, target: str | None = None, host: bool = False
) -> Iterator[str]:
    """The lines that `llvm-objdump -d` prints. `host` adds the host code that each instruction becomes.

    A manifest stands for the kernels that it launches, built with its options.
    """
    if Path(file).suffix.lower() == ".toml":
        return chain.from_iterable([_lines(each.code_object, each, host) for each in _launched(Path(file), kernel)])
    code = load_code(file, target, reach=Reach.around(Path(file).parent))
    if kernel is not None:
        return _lines(code[kernel].code_object, code[kernel], host)
    return chain.from_iterable(_lines(each, None, host) for each in code.code_objects.values())


def _launched(manifest: Path, name: str | None) -> list[Kernel]:
    from difftest.workload.manifest import load_workload  # only a manifest pays for this

    launched = [dispatch.kernel for dispatch in load_workload(manifest).dispatches]
    symbols = {each.name for each in launched}
    wanted = symbols if name is None else symbols_called(name, symbols)
    kernels = {(id(each.code_object), each.name): each for each in launched if each.name in wanted}
    if not kernels:
        raise BadInputError(f"{manifest} launches no kernel {name!r}; `difftest info` lists its dispatches")
    return list(kernels.values())


def _lines(code_object: CodeObject, chosen: Kernel | None, host: bool) -> Iterator[str]:
    kernels = [chosen] if chosen else sorted(code_object.kernels.values(), key=lambda kernel: kernel.entry)
    entries = [kernel.entry for kernel in kernels]

    def kernel_at(address: int) -> Kernel:
        """A function that is no kernel is read as its neighbour is."""
        return kernels[max(bisect_right(entries, address) - 1, 0)]

    def wave_size_at(address: int) -> int:
        return kernel_at(address).wave_size if kernels else code_object.target.wave_sizes[0]

    start, end = code_object.text_address, code_object.text_address + len(code_object.text)
    marks = (
        ListingMark(symbol.address, printable(symbol.name), not symbol.is_function)
        for symbol in code_object.symbols.between(start, end + 1)
        if symbol.name
    )
    listing = Listing(code_object.text, start, code_object.target, marks)
    if chosen:
        start, end = chosen.entry, chosen.end
    for line in listing.lines(start, end, wave_size_at):
        yield line.text
        if host and kernels and line.instruction:
            yield from (f"\t\t{text}" for text in _host_lines(line.instruction, kernel_at(line.address)))


def _host_lines(instruction: Instruction, kernel: Kernel) -> list[str]:
    from difftest.machine.host_code import host_listing  # loads the compiler, which a plain listing can do without

    return host_listing(instruction, kernel)
