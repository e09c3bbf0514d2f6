"""What each command's help ends with. The tests run those whose files are in a checkout."""

_GEMM = "corpus/gemm/gemm.toml"

EXAMPLES = {
    "app": ["--target gfx942 -- /opt/my_tests --gtest_filter='Gemm*'"],
    "run": [
        f"{_GEMM} --html report.html",
        f"{_GEMM} --straddle --allow over-read",
        f"{_GEMM} --trace a.arrow --save outputs",
        "corpus/gemm/faulty.toml --trace b.arrow",
    ],
    "compare": ["a.arrow b.arrow --json verdict.json"],
    "bisect": [f"corpus/gemm/faulty.toml --against {_GEMM}", f"{_GEMM} --against outputs"],
    "why": [f"{_GEMM} 'c[3,17]'"],
    "capture": ["/opt/workload.toml --against exec:difftest-hip --trace wave.arrow --wave 2 --step 300"],
    "replay": ["corpus/tensilelite/ClientParameters.ini", "/opt/rocm/lib/hipblaslt/library --sample 100"],
    "check": ["corpus/gemm --junit report.xml", "corpus --shard 1/8 --results shard.parquet"],
    "reduce": [f"corpus/gemm/faulty.toml --against {_GEMM} --output small"],
    "init": ["corpus/gemm/gemm.cl --target gfx90a --output draft.toml"],
    "show": ["traces/format-1.arrow --wave 1 --step 5"],
    "info": [_GEMM, "/opt/kernels.hsaco --kernel gemm"],
    "disasm": [_GEMM, "/opt/kernels.hsaco --kernel gemm"],
}


def epilogue(command: str) -> str:
    lines = [f"difftest {command} {arguments}" for arguments in EXAMPLES.get(command, ())]
    return "\n".join(["Examples:", "```", *lines, "```"]) if lines else ""
