"""For each parser: sound files, written to the current folder, and what a user would then do with them."""

import json
import shutil
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

import difftest
from difftest.api.disasm import disasm
from difftest.api.info import info
from difftest.api.init import init
from difftest.api.replay import replay
from difftest.api.run import run
from difftest.api.show import show
from difftest.codeobject import load_code_object
from difftest.codeobject.bundle import PLAIN_MAGIC
from difftest.codeobject.lines import SourceLines
from difftest.codeobject.rewrite import with_room
from difftest.errors import DifftestError
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.listing import Listing
from difftest.isa.targets import TARGETS
from difftest.trace.header import Filter
from difftest.triton import load_cached
from difftest.workload.build import build
from difftest.workload.model import Buffer, BufferPointer, Dispatch, Workload
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.solution import ProblemType, SizeMapping
from difftest.workload.tensile.sources.plan import Selection
from tests.analysis.subjects import record
from tests.analysis.test_captures import write_gem5, write_gem5_registers, write_kerncap, write_thread_trace
from tests.robustness.mutation import compressed
from tests.semantics.bench import assemble
from tests.workload.conftest import own_solution
from tests.workload.test_sources import BENCH, INI, own_launch

ROOT = Path(__file__).resolve().parents[2]
EXCHANGE = ROOT / "traces/exchange.cl"
BUDGET = {"threads": 1, "max_instructions": 20_000}
MANIFEST = """arithmetic = "fast"
[buffers]
in = { file = "in.npy", dtype = "i32", address = 0x7000_0000 }
out = { shape = [2, 64], expect = "out.npy", rtol = 0.5, atol = 1 }
half = { dtype = "bf16", shape = [2, 3], fill = "random", seed = 3, expect = "half.npy", exact = true }
table = { dtype = "u64", shape = 4, fill = 7, pointers = { 0 = "in", 8 = { buffer = "out", offset = 4 } } }
[[dispatch]]
code = "code.hsaco"
kernel = "exchange"
target = "gfx1250"
workgroups = [2, 1, 1]
workgroup_size = 64
cluster = 1
lds = 16
args = ["in", { buffer = "out", offset = 0 }]
[[dispatch]]
code = "code.hsaco"
workgroups = 1
workgroup_size = [64]
args = [{ segment = ["in", "out", "null", { f16 = 1.5 }, { i8 = -1 }, { bytes = "00 ff" }] }]
"""


class Subject(NamedTuple):
    write: Callable[[], list[str]]  # returns the files that may be damaged
    use: Callable[[Path], object]  # is told which one was


def attempt(action, *arguments, **options):
    with suppress(DifftestError):
        return action(*arguments, **options)


def reported(verdict):
    for format in ["json", "junit", "markdown"] + ["html"] * (len(verdict.summary) % 8 == 0):  # a page takes long
        difftest.render(verdict, format)
    return verdict.verdict


@cache
def exchange():
    return difftest.load_workload(ROOT / "traces/exchange.toml")


@cache
def exchange_rows():
    return [row for row in record(exchange())[0].to_arrow().to_pylist() if row["wave"] == row["workgroup_x"] == 0]


def plain_bundle(entries):
    ids = [f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in entries]
    header, offset = PLAIN_MAGIC + struct.pack("<Q", len(ids)), 256
    for name, elf in zip(ids, entries.values(), strict=True):
        header, offset = header + struct.pack("<3Q", offset, len(elf), len(name)) + name, offset + len(elf)
    return header.ljust(256, b"\0") + b"".join(entries.values())


def write_code():
    elfs = {target: build(EXCHANGE, target) for target in ("gfx1250", "gfx90a")}
    files = {f"{target}.hsaco": elf for target, elf in elfs.items()}
    files["tables.hsaco"] = build(ROOT / "tests/kernels/tables.cl", "gfx1100")
    files |= {"plain.bundle": plain_bundle(elfs), "small.bundle": compressed(plain_bundle(elfs), 3, 1)}
    for name, data in files.items():
        Path(name).write_bytes(data)
    return list(files)


def use_code(path):
    target = "gfx90a" if path.suffix == ".bundle" else None
    attempt(info, path)
    code = load_code_object(path, target)
    attempt(lambda: SourceLines(code).line_at(code.text_address))
    attempt(lambda: list(disasm(path, target=target)))
    attempt(init, path, target=target)
    attempt(with_room, code, 64)
    for name, kernel in code.kernels.items():
        info(path, kernel=name, target=target)
        args = [BufferPointer("data") if slot.size == 8 else bytes(slot.size) for slot in kernel.explicit_arguments]
        workload = Workload(
            "", {"data": Buffer(np.zeros(256, np.uint32))}, [Dispatch(kernel, (1,) * 3, (64, 1, 1), args)]
        )
        return run(workload, **BUDGET).verdict


def write_instructions():
    files = {f"{target}.bin": build(EXCHANGE, target) for target in ("gfx90a", "gfx1100", "gfx1250")}
    for name, elf in files.items():
        Path(name).write_bytes(load_code_object(elf).text[:256])
    Path("noise.bin").write_bytes(np.random.default_rng(0).bytes(256))
    return [*files, "noise.bin"]


def use_instructions(path):
    """The file also seeds random words, and the choice of a target."""
    data = path.read_bytes()
    generator = np.random.default_rng([*data[:256], 0])
    target = generator.choice(list(TARGETS.values()))
    words = generator.integers(0, 2**32, (2, 128), np.uint32)
    words[0, ::2] &= words[1, ::2] | 0xFFFF_0000  # with more zeros, more of them are instructions
    code, lanes = words[0].tobytes() + data, int(generator.choice(target.wave_sizes))
    lines = list(Listing(code, 0, target, []).lines(0, len(code), lambda _: lanes))
    for line in filter(lambda line: line.instruction, lines):
        assert decode(code[line.address :][: line.instruction.size], 0, target, lanes) == line.instruction
        with suppress(UndecodableError):
            decode(code[line.address :][: line.instruction.size - 1], 0, target, lanes)
            raise AssertionError("a part of an instruction was decoded")
    return target.name


def write_manifest():
    Path("code.hsaco").write_bytes(build(EXCHANGE, "gfx1250"))
    np.save("in.npy", np.arange(128, dtype=">i4"))
    np.save("out.npy", np.asfortranarray(np.arange(128, dtype=np.int32).reshape(2, 64)[:, ::-1] << 3))
    np.save("half.npy", np.zeros(6, np.uint16))
    Path("workload.toml").write_text(MANIFEST)
    return ["workload.toml"] * 9 + ["in.npy", "out.npy", "half.npy"]


def use_manifest(path):
    return reported(run("workload.toml", output_map=False, **BUDGET))


def write_tensile():
    solution = own_solution(10)
    for key, kind in ("problemType", ProblemType), ("sizeMapping", SizeMapping):
        solution[key] = json.loads(msgspec.json.encode(msgspec.convert(solution[key], kind)))  # with every default
    limits = dict.fromkeys(("ShiftPtrElemA", "ShiftPtrElemB", "DUorMT0", "DUorMT1"), 4)
    conditions = [
        {"type": "Free0SizeMultiple", "index": 0, "value": 1},
        {"type": "BoundSizeMultiple", "index": -1, "value": 1},
        {"type": "TypesEqual", "value": ["Float"] * 5},
        {"type": "BufferLoadOffsetLimitCheck", "value": limits},
        {"type": "SizeLessThan", "index": 3, "value": 999},
        {"type": "WorkgroupNumberCheck", "value": [8, 8, 1]},
        {"type": "GlobalSplitUCheckMinK", "value": [1, 1]},
        {"type": "LeadingFree0SizesGreaterOrEqual", "value": 1},
        {"type": "BatchSizeMultiple", "value": 1},
    ]
    solution["problemPredicate"] = {"type": "And", "value": conditions}
    library = {"solutions": [solution], "library": {"type": "Single", "index": 10}}
    master = {"solutions": [], "library": {"rows": [{"library": {"type": "Placeholder", "value": "TensileLibrary"}}]}}
    options = ["-cl-kernel-arg-info", "-DFAULT=NONE"]
    files = {
        "TensileLibrary_gfx90a.co": build(ROOT / "tests/kernels/named_gemm.cl", "gfx90a", options),
        "TensileLibrary.dat": msgspec.msgpack.encode(library),
        "TensileLibrary.yaml": msgspec.yaml.encode(library),
        "master.dat": msgspec.msgpack.encode(master),
        "client.ini": (INI + "activation-additional-args=2,2\nbias-type-args=Float\nc-equal-d=False\n").encode(),
        "launches.log": own_launch((2, 2, 2)).encode(),
        "bench.log": f"{BENCH} --solution_index 10 --splitk 0 --wgm 0 --activation_type none\n".encode(),
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
    return [*list(files)[1:], "TensileLibrary.dat", "TensileLibrary.dat", "launches.log"]


def use_tensile(path):
    selection = Selection(libraries=[Path("TensileLibrary.dat")])
    if path.suffix in (".dat", ".yaml"):
        attempt(info, path)
        selection = Selection(sizes=[Size(9, 8, 1, 6)], shapes=["small"])
    return reported(replay([path], selection, **BUDGET))


def write_json_lines():
    shutil.copy(ROOT / "traces/format-1.jsonl", "whole.jsonl")
    header, *rows = map(json.loads, Path("whole.jsonl").read_text().splitlines())
    kept = [{key: row[key] for key in ("pc", "exec", "state", "writes", "end") if key in row} for row in rows]
    lines = [{"header": {"filter": header["header"]["filter"]}}]
    lines += [row | {"step": step, "workgroup": [0, 0, 0], "wave": 0, "epoch": 0} for step, row in enumerate(kept)]
    Path("rocgdb.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return ["whole.jsonl", "rocgdb.jsonl"]


def write_traces():
    for name in "wave.arrow", "wave.parquet":
        run(exchange().copy(), trace=name, filter=Filter(workgroups=((0, 0, 0),)))
    return ["wave.arrow", "wave.parquet"]


def use_trace(path):
    attempt(lambda: list(show(path)))
    attempt(lambda: reported(difftest.compare(path, ROOT / "traces/format-1.arrow")))
    return use_capture(path)


def use_capture(path, workload=None):
    return reported(difftest.bisect(workload or exchange(), path.parts[0], output_map=False, **BUDGET))


def write_dump():
    rows = exchange_rows()
    held = {entry["register"]: entry["values"] for row in rows[:-3] for entry in row["writes"]}
    lines = [f"wave_7: pc={rows[-3]['pc'] + 2**40:#x} (stopped, reason: ASSERT_TRAP)", "", "scalar registers:"]
    lines += [f"  {name}: {values[0]:08x}" for name, values in held.items() if len(values) == 1]
    lines += ["  exec: 00000000ffffffff  vcc: 00000000", "", "vector registers:"]
    for name, values in held.items():
        words = " ".join(f"[{lane}] {value:08x}" for lane, value in enumerate(values))
        lines += [f"  {name}: {words}"] * (len(values) > 1)
    Path("dump.txt").write_text("\n".join([*lines, "Disassembly:", f"  loaded at: [{2**40:#x}-{2**41:#x}]"]))
    return ["dump.txt"]


@cache
def loop():
    body = "s_mov_b32 s4, 0\nagain: s_add_u32 s4, s4, 1\ns_waitcnt 0\ns_cmp_lt_u32 s4, 4\ns_cbranch_scc1 again"
    body += "\nv_cvt_f32_u32 v1, v0\nv_exp_f32 v1, v1\nv_add_f32 v2, s4, v1"
    return Workload("loop", {}, [Dispatch(assemble("gfx90a", body).code, (1, 1, 1), (64, 1, 1), [])])


def use_pcs(path):
    return use_capture(path, loop())


def write_rocprof():
    write_thread_trace(Path("att"), record(loop())[0].to_arrow().to_pylist(), list)
    return sorted(map(str, Path("att").iterdir()))


def write_gem5_log():
    write_gem5(Path("gem5.log"), record(loop())[0].to_arrow().to_pylist(), list)
    write_gem5_registers(Path("values.log"), record(loop())[0])
    return ["gem5.log", "values.log"]


def write_kerncap_folder():
    folder = write_kerncap(Path("capture"), exchange())
    (folder / "module_variables.json").write_text('{"variables": [{"name": "table"}]}')
    return [*sorted(map(str, folder.glob("*.json"))) * 3, *sorted(map(str, folder.rglob("*.bin")))]


def use_kerncap(path):
    return reported(difftest.bisect("capture", output_map=False, **BUDGET))


def write_triton_cache():
    """As Triton lays a kernel out, which takes it seconds."""
    Path("scale.cl").write_text(
        "kernel void scale(global float *x, global char *out, int n, float factor, global int *a, global int *b) {"
        "  if (get_local_id(0) < n) out[get_local_id(0)] = x[get_local_id(0)] * factor; }"
    )
    metadata = {"name": "scale", "num_warps": 2, "num_ctas": 1, "shared": 256}
    files = {
        "scale.hsaco": build("scale.cl", "gfx1250"),
        "scale.json": json.dumps(metadata | {"global_scratch_size": 64, "profile_scratch_size": 0}).encode(),
        "scale.ttgir": b'module {\n  tt.func public @scale(%x: !tt.ptr<f32> {tt.divisibility = 4 : i32} loc("x"(#loc)),'
        b' %out: !tt.ptr<i8, 1> loc("out"(#loc)), %n: i32 {tt.divisibility = 16 : i32}, %factor: f32) {\n',
    }
    Path("cache/HASH").mkdir(parents=True)
    for name, data in files.items():
        Path("cache/HASH", name).write_bytes(data)
    return [f"cache/HASH/{name}" for name in (*files, *list(files)[1:] * 3)]


def use_triton_cache(path):
    if draft := attempt(init, "cache"):
        Path("draft.toml").write_text(draft)
        msgspec.toml.decode(draft)
        attempt(run, "draft.toml", **BUDGET)
    workload = load_cached("cache").workload((2,), np.ones(64, np.float32), np.zeros(64, np.int8), 48, 2.0)
    return run(workload, **BUDGET).verdict


SUBJECTS = {
    "code": Subject(write_code, use_code),
    "decoder": Subject(write_instructions, use_instructions),
    "manifest": Subject(write_manifest, use_manifest),
    "tensile": Subject(write_tensile, use_tensile),
    "json_lines": Subject(write_json_lines, use_trace),
    "debug_agent": Subject(write_dump, use_capture),
    "rocprofv3": Subject(write_rocprof, use_pcs),
    "gem5": Subject(write_gem5_log, use_pcs),
    "kerncap": Subject(write_kerncap_folder, use_kerncap),
    "triton_cache": Subject(write_triton_cache, use_triton_cache),
    "trace": Subject(write_traces, use_trace),
}
