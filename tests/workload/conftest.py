import json

import msgspec
import pytest

from difftest.cli.main import main
from difftest.workload.build import build


def own_solution(index, target="gfx90a"):
    types = dict.fromkeys(("aType", "bType", "cType", "dType", "computeType"), "Float")
    return {
        "index": index,
        "name": "Custom_gemm",
        "hardwarePredicate": {"type": "AMDGPU", "value": {"type": "Processor", "value": target}},
        "problemType": {"operationIdentifier": "Contraction_l_Alik_Bljk_Cijk_Dijk", **types},
        "sizeMapping": {"workGroup": [8, 8, 1], "macroTile": [8, 8, 1], "depthU": 4},
        "internalArgsSupport": {"version": 0, "useUniversalArgs": False},
    }


@pytest.fixture
def own_library(tmp_path, kernel_sources):
    """Writes a library for a kernel of our own. Keywords add to each solution's tables."""

    def written(
        fault="NONE", solutions=1, suffix=".dat", options=(), target="gfx90a", source="named_gemm.cl", **changes
    ):
        folder = tmp_path / "größe 1" / "library"
        folder.mkdir(parents=True, exist_ok=True)
        elf = build(kernel_sources / source, target, ["-cl-kernel-arg-info", f"-DFAULT={fault}", *options])
        (folder / f"TensileLibrary_{target}.co").write_bytes(elf)
        entries = [own_solution(index + 10, target) for index in range(solutions)]
        entries = [entry | {key: entry.get(key, {}) | table for key, table in changes.items()} for entry in entries]
        path = folder / f"TensileLibrary{suffix}"
        path.write_bytes((msgspec.msgpack if suffix == ".dat" else msgspec.yaml).encode({"solutions": entries}))
        return path

    return written


@pytest.fixture
def replay(tmp_path):
    """Runs the command in this process, and returns its exit status and its report."""

    def replayed(*arguments):
        report = tmp_path / "report.json"
        status = main(["replay", *map(str, arguments), "--jobs", "1", "--threads", "1", "--json", str(report)])
        return status, json.loads(report.read_text())

    return replayed
