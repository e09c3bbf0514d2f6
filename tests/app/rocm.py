"""Compiles HIP programs against the unpacked ROCm that DIFFTEST_ROCM names. They run on its own C library."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(os.environ.get("DIFFTEST_ROCM", "/nonexistent"))
LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
LOADER = LIBRARIES / "ld-linux-x86-64.so.2"
_PYTHON = [str(LOADER), "--library-path", str(LIBRARIES), sys.executable]  # on the C library that HIP needs
HIP_ADAPTER = [*_PYTHON, str(Path(__file__).resolve().parents[2] / "adapters/hip_adapter.py")]


def is_installed():
    return (LIBRARIES / "libamdhip64.so").exists() and bool(shutil.which("clang++-22"))


def _compiler_libraries():
    """HIP opens these as it runs. A program that links them finds them with no LD_LIBRARY_PATH."""
    comgr = LIBRARIES / "libamd_comgr.so"
    listing = subprocess.check_output([LOADER, "--library-path", LIBRARIES, "--list", comgr], text=True)
    return [comgr, *re.findall(r"lib(?!c\.|m\.|stdc|gcc)\S+ => (\S+)", re.sub(r".*ld-linux.*", "", listing))]


def install_hipcc(folder):
    """A script that takes hipcc's arguments. Only HIP's headers are borrowed, as the others suit another compiler."""
    (include := folder / "include").mkdir(parents=True)
    for name in "hip", "CL":
        (include / name).symlink_to(ROOT / "usr/include" / name)
    bitcode = next(ROOT.glob("usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode"))
    words = ["clang++-22", f"--rocm-path={folder}", f"--rocm-device-lib-path={bitcode}", "--hip-version=7.2.0"]
    words += ["-isystem", str(include), "-include", "__clang_hip_runtime_wrapper.h", "-fuse-ld=lld", "-w"]
    words += ["-no-hip-rt", f"-Wl,{LIBRARIES}/libamdhip64.so,--allow-shlib-undefined,--dynamic-linker={LOADER}"]
    words += [f"-Wl,--disable-new-dtags,-rpath={LIBRARIES}", *(f"-Wl,{path}" for path in _compiler_libraries())]
    (script := folder / "hipcc").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o755)
    return script


def hip_executor(target):
    """`difftest-hip`, whose GPU is a second `difftest app`."""
    return "exec:" + shlex.join([sys.executable, "-m", "difftest", "app", "--target", target, "--", *HIP_ADAPTER])
