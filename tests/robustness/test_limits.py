"""Each limit of docs/limits.md is refused quickly, and in little memory."""

import os
import struct
from pathlib import Path

import msgspec
import pyarrow as pa
import pytest

import difftest
from difftest.codeobject.kernel import MAX_KERNELS
from tests.analysis.test_captures import write_kerncap
from tests.robustness import subjects
from tests.robustness.caps import memory_cap, time_cap
from tests.robustness.mutation import compressed
from tests.semantics.bench import assemble

DEEP = "[" * 100_000


@pytest.fixture
def refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(line, words, status=2):
        with memory_cap(1 << 30), time_cap(10):
            printed = command(line, status)
        assert words in " ".join(printed.split())
        assert status != 2 or printed.count("\n") == 1

    return check


def write_workload(elf=None, buffers="", **keys):
    Path("k.hsaco").write_bytes(elf or plain_elf())
    keys = {"code": '"k.hsaco"', "workgroups": 1, "workgroup_size": 32} | keys
    Path("w.toml").write_text(
        f"[buffers]\n{buffers}\n[[dispatch]]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items())
    )


def plain_elf(body="", **settings):
    return assemble("gfx1250", body, **settings).code.code_object.elf


def sparse(path, size):
    Path(path).touch()
    os.truncate(path, size)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"buffers": 'a = { dtype = "u8", shape = [17, 1024, 1024, 1024] }'}, "16 GiB at most"),
        ({"buffers": 'a = { dtype = "u8", shape = [15, 1024, 1024, 1024] }'}, "not enough memory"),
        ({"buffers": f'a = {{ dtype = "u8", shape = {[1] * 33} }}'}, "length <= 32"),
        ({"buffers": 'a = { file = "/dev/zero" }'}, "is outside"),
        ({"buffers": 'a = { file = "." }'}, "it is a folder"),
        ({"workgroup_size": 1025}, "larger than the 1024"),
        ({"workgroups": 17, "cluster": 17}, "at most 16 workgroups"),
        ({"workgroups": 2**27}, "the grid is past the limit"),
        ({"workgroups": [2**16, 2**16, 2]}, "the grid is past the limit"),
        ({"workgroups": [1, 2**16 + 1]}, "at most 65536 workgroups"),
        ({"lds": 320 * 1024 + 1}, "bytes of LDS"),
        ({"args": f'[{{ bytes = "{"00" * (2**20 + 1)}" }}]'}, "the limit is 1,048,576"),
        ({"args": DEEP}, "nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_workload(refused, keys, words):
    write_workload(**keys)
    refused("run w.toml", words)


def test_a_file(refused):
    sparse("huge.npy", 17 << 30)
    write_workload(buffers='a = { file = "huge.npy" }')
    refused("run w.toml", "the limit is 16 GiB")


def test_threads(refused):
    write_workload()
    refused("run w.toml --threads 1025", "from 1 to 1024")


def with_descriptor_word(offset, value):
    code = assemble("gfx1250", "").code
    return code.code_object.patched({code.descriptor_address + offset: struct.pack("<I", value)}).elf


@pytest.mark.parametrize(("offset", "value", "words"), [(4, 2**18 + 1, "scratch a lane"), (8, 2**20 + 1, "1048576")])
def test_a_descriptor(refused, offset, value, words):
    write_workload(with_descriptor_word(offset, value))
    refused("run w.toml", words)


def with_header_fields(elf, table_at, size, kind_at, kind, at, *values):
    """Changes the first program or section header of a kind."""
    (start,) = struct.unpack_from("<Q", elf, table_at)
    header = next(each for each in range(start, len(elf), size) if elf[each + kind_at] == kind)
    return elf[: header + at] + struct.pack(f"<{len(values)}Q", *values) + elf[header + at + 8 * len(values) :]


def test_an_image(refused):
    write_workload(with_header_fields(plain_elf(), 32, 56, 0, 1, 40, (4 << 30) + 1))
    refused("run w.toml", "the limit of 4 GiB")


def test_kernels(refused):
    elf, symbols = plain_elf(), struct.pack("<IBBHQQ", 1, 0x11, 0, 1, 0, 64) * (MAX_KERNELS + 1)
    write_workload(with_header_fields(elf, 40, 64, 4, 2, 24, len(elf), len(symbols)) + symbols)
    refused("run w.toml", "1,048,576 kernels")


@pytest.mark.parametrize("method", [0, 1])
@pytest.mark.parametrize(("claimed", "words"), [((4 << 30) + 1, "the limit is"), (100, "damaged")])
def test_a_bundle(refused, method, claimed, words):
    bundle = compressed(bytes(1 << 20), 3, method)
    write_workload(bundle[:16] + struct.pack("<Q", claimed) + bundle[24:])
    refused("run w.toml", words)


@pytest.mark.parametrize(
    ("name", "options"),
    [("device.MAX_INSTRUCTIONS", ""), ("recorder.MAX_FULLY_RECORDED_INSTRUCTIONS", "--trace trace.arrow")],
)
def test_instructions(refused, monkeypatch, name, options):
    """The real budgets take minutes to spend."""
    monkeypatch.setattr(f"difftest.machine.{name}", 10_000)
    write_workload(plain_elf("again: s_add_co_u32 s4, s4, 1\ns_branch again"))
    refused(f"run w.toml {options}", "raise --max-instructions", 1)


def test_a_spin(refused):
    write_workload(plain_elf("again: s_branch again"))
    refused("run w.toml", "nothing is left that could change", 1)


def test_waiting_workgroups(refused):
    elf = difftest.load(subjects.ROOT / "tests/machine/kernels.cl", "gfx90a")["relay"].code.code_object.elf
    flags = 'flags = { dtype = "u32", shape = 2049, fill = 0 }'
    write_workload(elf, flags, kernel='"relay"', workgroups=2049, args='["flags", { u32 = 2048 }]')
    refused("run w.toml --threads 1", "2,048 workgroups", 1)


def test_the_time_to_build(refused, monkeypatch):
    monkeypatch.setattr("difftest.workload.build._TIMEOUT_SECONDS", 0.2)
    Path("slow.s").write_text(".rept 100000\n.rept 100000\n.set unused, 1\n.endr\n.endr")
    write_workload(code='"slow.s"', target='"gfx90a"')
    refused("run w.toml", "did not finish in 0.2 seconds")


def test_a_kerncap_capture(refused):
    folder = write_kerncap(Path("capture"), subjects.exchange())
    sparse(folder / "memory/region_1000.bin", 16 << 30)
    listing = folder / "memory_regions.json"
    listing.write_text(listing.read_text().replace('4096, "size": 512', f'4096, "size": {16 << 30}'))
    refused("run capture", "16 GiB at most")
    (folder / "dispatch.json").write_text(f'{{"other": {DEEP}')
    refused("run capture", "recursion")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"memory": [{"size": 1048577, "addresses": 0}]}', "the limit is 1,048,576"),
        ('{"header": {"a": ' + DEEP, "recursion"),
    ],
    ids=["access", "nesting"],
)
def test_json_lines(refused, line, words):
    Path("capture.jsonl").write_text(line)
    refused(f"bisect {subjects.ROOT}/traces/exchange.toml --against capture.jsonl", words)


def test_an_access_in_a_trace(refused):
    table = pa.ipc.open_file(subjects.ROOT / "traces/format-1.arrow").read_all()
    rows = table.to_pylist()
    for access in (access for row in rows for access in row["memory"]):
        access |= {"size": 2**32 - 1, "data": None}
    with pa.ipc.new_file("wide.arrow", table.schema) as writer:
        writer.write_table(pa.Table.from_pylist(rows, table.schema))
    refused(f"compare wide.arrow {subjects.ROOT}/traces/format-1.arrow", "not 1 to 1,048,576")


def test_tensile_files(refused):
    subjects.write_tensile()
    refused("replay TensileLibrary.dat --jobs 1 --size 16,16,9000,4 --padding 4000000", "the limit is 512 GiB")
    Path("deep.yaml").write_text("solutions:\n" + "- " * 100_000)
    refused("replay deep.yaml", "more than 200 deep")
    doubling = "".join(f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(60))
    Path("aliases.yaml").write_text(f"solutions: []\na0: &a0 {{key: 1}}\n{doubling}")
    refused("replay aliases.yaml", "100 times as large")
    Path("deep.dat").write_bytes(b"\x81\xa9solutions" + b"\x91" * 100_000)
    refused("replay deep.dat", "recursion")
    library = msgspec.msgpack.decode(Path("TensileLibrary.dat").read_bytes())
    library["solutions"][0]["problemPredicate"]["value"] = [{"type": "TruePred"}] * 1001
    Path("TensileLibrary.dat").write_bytes(msgspec.msgpack.encode(library))
    refused("replay TensileLibrary.dat --jobs 1", "more than 1000 predicates")
    keys = "problem-size", "bias-type-args", "activation-enum-args"
    choices = "".join(f"{key}={number}\n" for key in keys for number in range(102))
    Path("many.ini").write_text(f"library-file=TensileLibrary.yaml\n{choices}")
    refused("replay many.ini", "the limit is 1,048,576")
