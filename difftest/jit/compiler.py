"""Turns a lane-language function into host code, and loads that code into the process."""

import os
import re
import threading
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from difftest.errors import BadInputError, UnsupportedError
from difftest.jit.builder import building
from difftest.jit.pointers import Pointer

Body = Callable[[Pointer, Pointer], None]  # every native function takes two pointers and returns a U32

_LEVELS = ("x86-64-v3", "x86-64-v4")

# LLVM 22 can give the wrong truth table to a `vpternlog` that merges under a mask and reads memory (llvm#157929).
_MAPS, _MASKS = bytes(range(3, 256, 16)), bytes(byte for byte in range(128) if byte & 7)
_SUSPECT_CODE = re.compile(rb"(?s)\x62[%b].[%b]\x25[\x00-\xbf]" % (re.escape(_MAPS), re.escape(_MASKS)))

_lock = threading.Lock()  # LLVM's global context is not thread-safe


@cache
def host() -> tuple[str, str]:
    """The CPU and its features. DIFFTEST_CPU names a lesser one, such as x86-64-v3, to generate code for."""
    if chosen := os.environ.get("DIFFTEST_CPU"):
        if chosen not in _LEVELS:  # LLVM would end the process
            raise BadInputError(f"DIFFTEST_CPU must be {' or '.join(_LEVELS)}, not {chosen!r}")
        return chosen, ""
    features = llvm.get_host_cpu_features()
    if features.get("f16c") is False:  # LLVM would call functions that the process lacks
        raise UnsupportedError("this CPU lacks F16C; in a virtual machine, pass the host's CPU type through")
    return llvm.get_host_cpu_name(), features.flatten()


@cache
def forced_optimising() -> str | None:
    """DIFFTEST_OPTIMISE is `always` or `never`, to test or to rule out drafts or their successors."""
    if (chosen := os.environ.get("DIFFTEST_OPTIMISE") or None) not in (None, "always", "never"):
        raise BadInputError(f"DIFFTEST_OPTIMISE must be always or never, not {chosen!r}")
    return chosen


@cache
def host_identity() -> str:
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {host()} {forced_optimising()}"


def _new_target_machine(level: int = 1) -> Any:
    """For AMD hosts, level 2 adds a pass that schedules again. That can take seconds on a long block."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*host(), opt=level, jit=True)


_target_machine = cache(_new_target_machine)


@cache
def _engine() -> Any:
    llvm.check_jit_execution()  # SELinux may forbid it, and the first call would then crash
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target_machine())


def lower(name: str, body: Body) -> str:
    cpu, features = host()
    with building("+avx512f" in features or cpu == "x86-64-v4") as function:
        body(Pointer("%first"), Pointer("%second"))
    # A function is often loaded on a page of its own. Were they all to start at offset 0, they would share cache sets.
    padding = 64 * (1 + zlib.crc32(name.encode()) % 48)
    return function.module(name, "ptr %first, ptr %second", padding)


@cache
def _target_lines(machine: Any) -> str:
    return f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"\n'


def _parsed(ir: str, machine: Any) -> Any:
    module = llvm.parse_assembly(_target_lines(machine) + ir)
    module.verify()
    return module


def compile_unoptimised(ir: str) -> bytes:
    with _lock:
        machine = _target_machine(0)
        return bytes(machine.emit_object(_parsed(ir, machine)))


def compile_object(ir: str) -> bytes:
    with _lock:
        machine = _target_machine()
        module = _parsed(ir, machine)
        # The source is vectorised and unrolled already, so tidying up is all that is left to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_dead_store_elimination_pass()
        passes.add_jump_threading_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        code = bytes(machine.emit_object(module))
        if _SUSPECT_CODE.search(code):  # which is rare; unoptimised code keeps its loads apart
            return bytes(_target_machine(0).emit_object(module))
        return code


def compile_position_independent(ir: str) -> bytes:
    """For a library that another process loads, on any CPU of this kind."""
    with _lock:
        _target_machine()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        module = llvm.parse_assembly(ir)
        module.triple = target.triple
        module.verify()
        return bytes(target.create_target_machine(opt=1, reloc="pic", codemodel="small").emit_object(module))


def provide_symbol(name: str, address: int) -> None:
    """For code that is loaded from now on."""
    llvm.add_symbol(name, address)


def load_objects(objects: Mapping[str, bytes]) -> list[int]:
    """The address of each function, by its name. It stays loaded for the life of the process."""
    with _lock:
        for code in objects.values():
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        return [int(_engine().get_function_address(name)) for name in objects]
