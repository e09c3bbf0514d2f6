"""Shows the host code that an instruction's handler was compiled to."""

import io
import platform
from functools import cache

import capstone
from elftools.elf.elffile import ELFFile

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.isa.instruction import Instruction
from difftest.machine.lowering import Context, lower
from difftest.machine.native.handlers import handler_object
from difftest.machine.start import may_reach_scratch, start_mode
from difftest.machine.translator import configuration_of
from difftest.semantics.catalog import definition_of
from difftest.state.form import Form
from difftest.state.step import Configuration

_HOSTS = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}


def host_listing(instruction: Instruction, kernel: Kernel) -> list[str]:
    """For the MODE that the kernel starts in."""
    configuration = configuration_of(kernel)
    try:
        if definition_of(instruction).emit is None:
            return ["no host code: the instruction has no effect"]
        form = lower(instruction, Context(configuration, start_mode(kernel), may_reach_scratch(kernel))).form
        return _disassembled(configuration, form)
    except UnsupportedError as error:
        return [f"no host code: {error}"]


@cache
def _disassembled(configuration: Configuration, form: Form) -> list[str]:
    if platform.machine() not in _HOSTS or platform.system() != "Linux":
        raise UnsupportedError("only Linux on x86-64 and AArch64 can show it")
    elf = ELFFile(io.BytesIO(handler_object(configuration, form)))
    symbols = elf.get_section_by_name(".symtab").iter_symbols()  # type: ignore[union-attr]
    function = next(symbol for symbol in symbols if symbol["st_info"]["type"] == "STT_FUNC")
    code = elf.get_section(function["st_shndx"]).data()[function["st_value"] :][: function["st_size"]]
    disassembler = capstone.Cs(*_HOSTS[platform.machine()])
    disassembler.skipdata = True  # capstone lacks some of AVX-512
    return [
        f"{address:4x}: {name} {operands}".rstrip() for address, _, name, operands in disassembler.disasm_lite(code, 0)
    ]
