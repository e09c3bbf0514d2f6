#!/usr/bin/env python
"""Steps one wave under ROCgdb and writes a JSON Lines capture: difftest-rocgdb KERNEL CAPTURE.jsonl -- ./app ARGS

The same file runs twice: as the command that starts the debugger, and inside it. There it has no difftest to import.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_OPTIONS = "DIFFTEST_ROCGDB_OPTIONS"
_ENTRY_OFFSET = 16  # of kernel_code_entry_byte_offset in a descriptor
_PAIRS = "exec", "vcc"
_SCC_HOLDERS = ("state_priv", 9), ("status", 0)  # a register and a bit: since gfx12, and before

Registers = dict[str, Any]  # a number, or a list with one for each lane


def read_registers(frame: Any, pattern: str) -> Registers:
    registers: Registers = {}
    names = [each.name for each in frame.architecture().registers()]
    holders = [(name, bit) for name, bit in _SCC_HOLDERS if name in names]
    if holders and re.fullmatch(pattern, "scc"):
        registers["scc"] = int(frame.read_register(holders[0][0])) >> holders[0][1] & 1
    for name in (name for name in names if re.fullmatch(pattern, name)):
        value = frame.read_register(name)
        size = value.type.sizeof
        if size > 8:
            registers[name] = [int(value[lane]) % 2**32 for lane in range(size // 4)]
        elif name in _PAIRS:
            halves = ("lo", "hi")[: size // 4]
            registers.update({f"{name}_{half}": (int(value) >> 32 * nth) % 2**32 for nth, half in enumerate(halves)})
        else:
            registers[name] = int(value) % 2**32
    return registers


def changes(before: Registers, after: Registers) -> Registers:
    """A lane that did not change is null."""
    return {
        name: [new if new != old else None for old, new in zip(before[name], value)]  # noqa: B905 (gdb may have Python 3.8)
        if isinstance(value, list)
        else value
        for name, value in after.items()
        if value != before[name]
    }


def steps(gdb: Any, options: Any) -> Iterator[Registers]:
    """The wave is stopped at the kernel's first instruction. Other waves run freely, so barriers do not block it."""
    thread, entry = gdb.selected_thread(), gdb.newest_frame().pc()
    registers = read_registers(gdb.newest_frame(), options.registers)
    for step in range(options.steps):
        frame = gdb.newest_frame()
        row = {"workgroup": options.workgroup, "wave": options.wave, "step": step, "offset": frame.pc() - entry}
        if step == 0:
            row["state"] = registers
        if "exec_lo" in registers:
            row["exec"] = registers["exec_lo"] | registers.get("exec_hi", 0) << 32
        if frame.architecture().disassemble(frame.pc())[0]["asm"].split()[0] == options.last:
            yield {**row, "writes": {}, "end": "finished"}
            return
        gdb.execute("stepi", to_string=True)
        if not thread.is_valid() or gdb.selected_thread() != thread:
            yield row
            return
        if gdb.newest_frame().pc() - entry == row["offset"] and "It stopped with signal" in _program_state(gdb):
            yield {**row, "end": "faulted"}
            return
        before, registers = registers, read_registers(gdb.newest_frame(), options.registers)
        yield {**row, "writes": changes(before, registers)}


def _program_state(gdb: Any) -> str:
    return str(gdb.execute("info program", to_string=True)).replace("It stopped at signal", "It stopped with signal")


def capture(gdb: Any, options: Any) -> None:
    wave_id = f"({','.join(map(str, options.workgroup))})/{options.wave}"
    for command in ("set pagination off", "set confirm off", "set breakpoint pending on", *options.setup):
        gdb.execute(command)
    # A breakpoint by name may lie past a prologue, and HIP's host code has a handle with the kernel's own name.
    # Only the device's code has the descriptor, which gives the entry as soon as that code is loaded.
    descriptor = f"(char *)&'{options.kernel}.kd'"
    gdb.execute("set stop-on-solib-events 1")
    gdb.execute("run")
    while gdb.selected_inferior().pid and not _is_known(gdb, descriptor):
        gdb.execute("continue")
    gdb.execute("set stop-on-solib-events 0")
    if gdb.selected_inferior().pid:
        entry = gdb.parse_and_eval(f"{descriptor} + *(long long *)({descriptor} + {_ENTRY_OFFSET})")
        stop = gdb.Breakpoint(f"*{int(entry) + options.prologue:#x}")
        stop.condition = options.condition or f'$_streq($_wave_id, "{wave_id}")'
        stop.ignore_count = options.skip
        gdb.execute("continue")
    if not gdb.selected_inferior().pid or stop.hit_count <= options.skip:
        raise gdb.GdbError(f"wave {wave_id} never got to {options.kernel}; if it preloads arguments, see --prologue")
    stop.delete()
    header = {"producer": "rocgdb", "filter": {"workgroups": [options.workgroup], "waves": [options.wave]}}
    lines = [json.dumps(line) + "\n" for line in ({"header": header}, *steps(gdb, options))]
    partial = Path(f"{options.capture}.partial")
    partial.write_text("".join(lines), encoding="utf-8")
    partial.replace(options.capture)


def _is_known(gdb: Any, expression: str) -> bool:
    try:
        gdb.parse_and_eval(expression)
    except gdb.error:
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="difftest-rocgdb", description=__doc__)
    parser.add_argument("kernel", help="its symbol")
    parser.add_argument("capture", help="the file to write")
    parser.add_argument("program", nargs="+", help="after --, the program and its arguments")
    parser.add_argument("--workgroup", type=int, nargs=3, default=[0, 0, 0], metavar=("X", "Y", "Z"))
    parser.add_argument("--wave", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0, help="launches of the kernel to let pass")
    parser.add_argument("--prologue", type=int, default=0, help="bytes skipped: 256 if CDNA preloads arguments")
    parser.add_argument("--steps", type=int, default=100_000, help="the most to record (default: %(default)s)")
    parser.add_argument("--gdb", default="rocgdb")
    parser.add_argument("--registers", default=r"[sva]\d+|m0|exec|vcc|scc", help="a pattern (default: %(default)s)")
    parser.add_argument("--condition", help="of the breakpoint, in place of the one that picks the wave")
    parser.add_argument("--last", default="s_endpgm", help="the mnemonic that ends a wave")
    parser.add_argument("--setup", nargs="*", default=["set amdgpu precise-memory on"], help="commands for gdb")
    options = parser.parse_args()
    if not re.fullmatch(r"[\w.$]+", options.kernel):
        parser.error(f"{options.kernel!r} is not a symbol; give the mangled name")
    command = [
        options.gdb,
        "-nx",
        "-batch",
        "-ex",
        f"python import gdb, os, runpy; runpy.run_path(os.environ['{_OPTIONS}_SCRIPT'], run_name='__gdb__')",
    ]
    environment = {**os.environ, _OPTIONS: json.dumps(vars(options)), f"{_OPTIONS}_SCRIPT": __file__}
    try:
        return subprocess.run([*command, "--args", *options.program], env=environment, check=False).returncode
    except OSError as error:
        parser.exit(2, f"error: cannot run {options.gdb}: {error.strerror}\n")


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__gdb__":
    capture(sys.modules["gdb"], argparse.Namespace(**json.loads(os.environ[_OPTIONS])))
