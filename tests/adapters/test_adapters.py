"""The adapters without a GPU: HIP's against a stand-in library, and ROCgdb's under gdb on the host's own code."""

import ctypes
import json
import os
import platform
import runpy
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from difftest import load_workload, save_workload
from difftest.codeobject.kernel import CodeObject
from difftest.machine.execution import execute
from difftest.workload.model import Buffer, BufferPointer, Dispatch, Structure, Workload

ROOT = Path(__file__).resolve().parents[2]
# As with HIP, the host has a handle with the kernel's name, and loads the kernel and its descriptor later.
DEVICE_CODE = """
.text
.protected _Z6kernelii
.globl _Z6kernelii, _Z6kernelii.kd
_Z6kernelii: mov $2, %eax
1: add %edi, %esi
dec %eax
jnz 1b
ret
.section .rodata
.type _Z6kernelii.kd, @object
_Z6kernelii.kd: .quad 0, 0, _Z6kernelii - _Z6kernelii.kd
"""
HOST_CODE = """
#include <dlfcn.h>
void *_Z6kernelii;
int main(int count, char **words) {
  void (*launch)(int, int) = dlsym(dlopen(words[1], RTLD_NOW), "_Z6kernelii");
  for (int wave = 0; wave < 3; wave++) launch(wave, 100);
}
"""


@pytest.fixture
def compiler():
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    return lambda *arguments: subprocess.run(["cc", *arguments], check=True)


@pytest.fixture
def library(compiler, tmp_path):
    compiler("-shared", "-fPIC", Path(__file__).with_name("stand_in_hip.c"), "-o", tmp_path / "libamdhip64.so.7")
    return str(tmp_path / "libamdhip64.so.7")


def test_hip_is_found_by_its_versioned_name(library):
    command = [sys.executable, ROOT / "adapters/hip_adapter.py", "--device", "1", "w.toml", "out"]
    run = subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": Path(library).parent}, capture_output=True)
    assert b"hipSetDevice: invalid device ordinal" in run.stderr


def test_hip(library, tmp_path, capsys):
    pointer, sizes_type, launches = ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint * 10), []

    @ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_char_p, sizes_type, pointer, ctypes.c_size_t)
    def on_launch(image, name, sizes, arguments, size):
        sections, count = struct.unpack_from("<Q12xH", ctypes.string_at(image, 64), 40)
        kernel = CodeObject(ctypes.string_at(image, sections + 64 * count), "image").kernels[name.decode()]
        segment, sizes = ctypes.string_at(arguments, size), tuple(sizes.contents)
        launches.append(sizes)
        buffers = {
            str(nth): Buffer(np.ctypeslib.as_array((ctypes.c_int * 128).from_address(address)), address)
            for nth, address in enumerate(struct.unpack("<2Q", segment))
        }
        dispatch = Dispatch(kernel, sizes[:3], sizes[3:6], [Structure([segment], whole_segment=True)], sizes[6])
        return len(execute(Workload("device", buffers, [dispatch])).findings)

    pointer.in_dll(ctypes.CDLL(library), "on_launch").value = ctypes.cast(on_launch, pointer).value
    main = runpy.run_path(str(ROOT / "adapters/hip_adapter.py"))["main"]
    arguments = ["--library", library, str(ROOT / "traces/exchange.toml"), str(tmp_path)]
    assert main(arguments) == 0
    assert np.array_equal(np.load(tmp_path / "out.npy"), np.arange(128).reshape(2, 64)[:, ::-1].ravel() << 3)
    with pytest.raises(SystemExit):
        main(["--device", "1", *arguments])
    assert "hipSetDevice: invalid device ordinal" in capsys.readouterr().err
    clustered = load_workload(ROOT / "traces/exchange.toml").with_dispatch(0, cluster=(2, 1, 1))
    assert main(["--library", library, str(save_workload(clustered, tmp_path / "clustered")), str(tmp_path)]) == 0
    assert launches == [(2, 1, 1, 64, 1, 1, 0, 1, 1, 1), (2, 1, 1, 64, 1, 1, 0, 2, 1, 1)]
    pinned = load_workload(ROOT / "traces/exchange.toml")
    pinned.buffers["out"].address = 1 << 40
    pinned.dispatches = [replace(pinned.dispatches[0], args=[BufferPointer("in"), (1 << 40).to_bytes(8, "little")])]
    with pytest.raises(SystemExit, match="3"):
        main(["--library", library, str(save_workload(pinned, tmp_path / "pinned")), str(tmp_path)])


@pytest.mark.skipif(not shutil.which("gdb") or platform.machine() != "x86_64", reason="needs gdb on x86-64")
def test_stepping(compiler, tmp_path):
    program = tmp_path / "host", tmp_path / "device.so"
    for name, text in {"host.c": HOST_CODE, "device.s": DEVICE_CODE}.items():
        (tmp_path / name).write_text(text)
    compiler(tmp_path / "host.c", "-o", program[0])
    compiler("-shared", tmp_path / "device.s", "-o", program[1])
    capture = tmp_path / "capture.jsonl"

    def step(condition):
        options = ["--setup", "--gdb", "gdb", "--registers", "rax|rsi", "--last", "ret", "--condition", condition]
        command = [ROOT / "adapters/rocgdb_adapter.py", *options, "_Z6kernelii", capture, "--", *program]
        return subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)

    assert step("$rdi == 9").returncode
    assert not capture.exists()
    result = step("$rdi == 2")
    assert not result.returncode, result.stderr
    header, *rows = map(json.loads, capture.read_text().splitlines())
    assert header["header"]["filter"] == {"workgroups": [[0, 0, 0]], "waves": [0]}
    assert [row["offset"] for row in rows] == [0, 5, 7, 9, 5, 7, 9, 11]
    assert [row["writes"] for row in rows[1:5]] == [{"rsi": 102}, {"rax": 1}, {}, {"rsi": 104}]
    assert (rows[0]["state"]["rsi"], rows[-1]["end"]) == (100, "finished")
