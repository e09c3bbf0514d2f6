"""What the ABI, the bundle format and the capture tools allow, beyond what they usually write."""

import json
import runpy
import struct
import zlib
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

import difftest
from difftest import BadInputError, UnsupportedError, bisect, compare
from difftest.codeobject import load_code_object
from difftest.codeobject.lines import SourceLines
from difftest.workload.arguments import pack_arguments
from difftest.workload.build import build
from difftest.workload.model import Dispatch, Structure
from tests.analysis.test_captures import write_gem5, write_kerncap, write_thread_trace
from tests.robustness.subjects import (
    EXCHANGE,
    ROOT,
    exchange,
    exchange_rows,
    plain_bundle,
    use_triton_cache,
    write_triton_cache,
)
from tests.semantics.bench import assemble

REFERENCE = ROOT / "traces/format-1.arrow"
LAUNCH = {"workgroups": 2, "workgroup_size": 32}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def described(**metadata):
    fields = {".name": "bench", ".symbol": "bench.kd", ".kernarg_segment_size": 8, ".kernarg_segment_align": 8}
    fields |= dict.fromkeys((".group_segment_fixed_size", ".private_segment_fixed_size"), 0)
    fields |= dict.fromkeys((".wavefront_size", ".sgpr_count", ".vgpr_count", ".max_flat_workgroup_size"), 32)
    fields |= {f".{key}": value for key, value in metadata.items()}
    note = json.dumps({"amdhsa.version": [1, 2], "amdhsa.kernels": [fields]}, indent=1)
    return assemble("gfx1250", f".amdgpu_metadata\n{note}\n.end_amdgpu_metadata")


def test_a_required_size_of_zeros_requires_nothing():
    assert described(reqd_workgroup_size=[0, 0, 0]).launch(**LAUNCH).instructions == 2


def test_a_kernel_runs_only_in_the_clusters_that_it_was_compiled_for():
    kernel = described(cluster_dims=[2, 1, 1])
    assert kernel.launch(**LAUNCH, cluster=2).instructions == 2
    with pytest.raises(BadInputError, match=r"clusters of \[2, 1, 1\]"):
        kernel.launch(**LAUNCH)


def test_the_apertures_are_hidden_arguments():
    kinds = "hidden_private_base", "hidden_shared_base"
    kernel = described(args=[{".offset": 4 * at, ".size": 4, ".value_kind": kind} for at, kind in enumerate(kinds)])
    assert struct.unpack("<2I", pack_arguments(Dispatch(kernel.code, (1, 1, 1), (1, 1, 1), []), {})) == (2**28, 2**29)


@pytest.mark.parametrize(("target", "bit"), [("gfx1200", 416 + 6), ("gfx1250", 352 + 17)])
def test_dynamic_vgprs_and_an_unaligned_entry_are_refused(target, bit):
    code = assemble(target, "s_nop 0").code
    dynamic = type(code.descriptor)(code.descriptor.bits | 1 << bit, code.descriptor.target)
    for descriptor, error, words in (
        (dynamic, UnsupportedError, "allocates its VGPRs"),
        (code.descriptor.with_entry(code.descriptor.entry_offset + 4), BadInputError, "p2align"),
    ):
        Path("k.hsaco").write_bytes(code.patched({}, descriptor).code_object.elf)
        with pytest.raises(error, match=words):
            difftest.load("k.hsaco")["bench"].launch(**LAUNCH)


def test_the_first_compressed_bundles_and_features_that_are_left_open():
    elf = build(EXCHANGE, "gfx90a")
    plain = plain_bundle({"gfx90a:xnack-": elf, "gfx90a:xnack+": b"other"})
    bundle = struct.pack("<4sHHI8x", b"CCOB", 1, 0, len(plain)) + zlib.compress(plain)
    assert load_code_object(bundle, "gfx90a:sramecc+:xnack-").elf == elf
    assert load_code_object(plain_bundle({"gfx90a": elf}), "gfx90a:xnack+").elf == elf
    with pytest.raises(BadInputError, match="no code for"):
        load_code_object(plain_bundle({"gfx90a:xnack-": elf}), "gfx90a:xnack+")


def test_hip_is_not_given_arguments_that_it_would_drop():
    checked = runpy.run_path(str(ROOT / "adapters/hip_adapter.py"))["checked_arguments"]
    kernel = described(args=[{".offset": 0, ".size": 4, ".value_kind": "by_value"}]).code

    def passing(segment):
        return checked(Dispatch(kernel, (1, 1, 1), (1, 1, 1), [Structure([segment], whole_segment=True)]), {})

    assert passing(b"abcd\0\0\0\0") == b"abcd\0\0\0\0"
    with pytest.raises(UnsupportedError, match="byte 5"):
        passing(b"abcd\0f\0\0")


@pytest.mark.parametrize("held", [{"status": 1}, {"status": 0, "state_priv": 1 << 9}])
def test_rocgdb_shows_scc_only_as_a_bit_of_another_register(held):
    listing = SimpleNamespace(registers=lambda: [SimpleNamespace(name=name) for name in held])
    frame = SimpleNamespace(architecture=lambda: listing, read_register=held.get)
    assert runpy.run_path(str(ROOT / "adapters/rocgdb_adapter.py"))["read_registers"](frame, "scc") == {"scc": 1}


def reference_lines():
    return list(map(json.loads, REFERENCE.with_suffix(".jsonl").read_text().splitlines()))


def verdict_on(lines):
    Path("capture.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return bisect(exchange(), "capture.jsonl")


@pytest.mark.parametrize(("setting", "certainty"), [("", "proved"), ("s_round_mode 0", "suspected")])
def test_a_float_result_is_not_proved_after_an_unrecorded_change_of_mode(setting, certainty):
    kernels = (assemble("gfx1201", f"{setting}\nv_add_f32 v1, {addend}, v0") for addend in (1.0, 2.0))
    ours, theirs = (each.launch(workgroups=1, workgroup_size=32, args=[], trace=True).trace for each in kernels)
    assert difftest.compare(ours, theirs).divergence.certainty == "proved"
    blind = theirs.with_header(msgspec.structs.replace(theirs.header, unrecorded=("mode",)))
    found = difftest.compare(ours, blind).divergence
    assert (found.instruction.split()[0], found.certainty) == ("v_add_f32_e32", certainty)


def test_a_capture_that_never_shows_mode_is_not_blamed_for_it():
    header, *rows = reference_lines()
    del rows[0]["state"]["mode"], rows[0]["writes"]["mode"]
    verdict = verdict_on([header, *rows])
    assert verdict.verdict == "agree" and any("does not record" in note and "mode" in note for note in verdict.notes)
    rows[2]["writes"]["v1"][5] += 1
    assert verdict_on([header, *rows]).divergence.step == 2


@pytest.mark.parametrize("kept", [range(8), range(8, 16), [0, 1, 14, 15], [15]])
def test_a_part_of_a_wave_does_not_agree(kept):
    header, *rows = reference_lines()
    assert verdict_on([header, *(rows[step] | {"step": step} for step in kept)]).verdict == "inconclusive"


def test_a_newer_format_is_refused_by_name_whatever_it_holds():
    with pytest.raises(UnsupportedError, match="trace format 2"):
        verdict_on([{"header": {"format": 2, "dispatches": "changed"}}])


def test_other_arrow_writers_choose_wider_types_and_compression():
    def wide(kind):
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, wide(field.type)) for field in kind])
        views = {pa.string(): pa.string_view(), pa.binary(): pa.large_binary()}
        return pa.large_list(wide(kind.value_type)) if pa.types.is_list(kind) else views.get(kind, kind)

    table = pa.ipc.open_file(REFERENCE).read_all()
    schema = pa.schema([(field.name, wide(field.type)) for field in table.schema], table.schema.metadata)
    feather.write_feather(table.cast(schema), "wide.arrow", compression="lz4")
    assert compare("wide.arrow", REFERENCE).verdict == "agree"
    feather.write_feather(table.append_column("pc", table["pc"]), "twice.arrow")
    with pytest.raises(BadInputError, match="two columns"):
        compare("twice.arrow", REFERENCE)


def test_a_thread_trace_ends_where_its_pcs_were_lost():
    write_thread_trace(Path("att"), exchange_rows(), list)
    (path,) = Path("att").glob("se*")
    wave = json.loads(path.read_text())
    wave["wave"]["instructions"][6][4] = 0
    path.write_text(json.dumps(wave))
    assert "follows the path of an emulated one" in bisect(exchange(), "att").summary


def test_a_wave_of_another_kernel_does_not_blame_an_instruction():
    rows = exchange_rows()
    write_gem5(Path("gem5.log"), rows, lambda same: same[:3] + same[6:])
    verdict = bisect(exchange(), "gem5.log")
    assert (verdict.verdict, "where there is no branch" in verdict.summary) == ("inconclusive", True)


def test_what_kerncap_failed_to_save_is_not_blamed_on_the_kernel():
    folder = write_kerncap(Path("capture"), exchange())
    arguments = folder / "kernarg.bin"
    (folder / "memory/region_700000200000.bin").unlink()
    with pytest.raises(BadInputError, match=r"region_700000200000\.bin is missing"):
        bisect(folder)
    arguments.write_bytes(arguments.read_bytes()[:8])
    with pytest.raises(BadInputError, match="8 of 16 bytes"):
        bisect(folder)
    np.array([2**64 - 2, 0], np.uint64).tofile(arguments)
    assert bisect(folder).verdict == "fault"


def test_a_report_does_not_replace_the_other_sides_outputs(workloads, command):
    command("run good.toml --save outputs")
    assert "also an input" in command("bisect good.toml --against outputs --json outputs/out.npy", 2)


@pytest.mark.parametrize("name", ["../up", "{}/rooted", "a/b", ".."])
def test_a_buffer_name_cannot_steer_a_write(workloads, command, name):
    extra = f'[buffers]\n"{name.format(Path.cwd())}" = {{ dtype = "u8", shape = 1 }}'
    Path("named.toml").write_text(Path("good.toml").read_text().replace("[buffers]", extra))
    assert "cannot name a buffer" in command("run named.toml --save outputs", 2)


def test_files_run_no_host_code(workloads, command):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (Path("made"),)

    np.save("out.npy", np.array([MakesAFile()] * 128))
    command("run good.toml", 2)
    Path("library.yaml").write_text("solutions: !!python/object/apply:os.mkdir [made]")
    command("replay library.yaml", 2)
    assert not Path("made").exists()


def test_keywords_may_be_in_any_case(workloads):
    Path("loud.toml").write_text('arithmetic = "FAST"\n' + Path("good.toml").read_text().replace("i32", "I32"))
    assert difftest.load_workload("loud.toml").arithmetic == "fast"
    *lines, last = reference_lines()
    assert verdict_on([*lines, last | {"end": "Finished"}]).verdict == "agree"


def test_a_column_may_have_nulls_in_one_trace_only():
    table = pa.ipc.open_file(REFERENCE).read_all()
    epochs = pa.array([None, *table["epoch"].to_pylist()[1:]], pa.uint32())
    with pa.ipc.new_file("other.arrow", table.schema) as writer:
        writer.write_table(table.set_column(table.column_names.index("epoch"), "epoch", epochs))
    assert compare("other.arrow", REFERENCE).verdict == compare(REFERENCE, "other.arrow").verdict == "agree"


def test_a_line_table_with_countless_empty_entries_is_refused():
    elf = bytearray(build(EXCHANGE, "gfx1250"))
    assert SourceLines(code := load_code_object(bytes(elf))).at(code.kernels["exchange"].entry + 16)
    folders = elf.index(bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])) + 12  # after the opcodes' lengths
    elf[folders : folders + 9] = bytes([0, *[0xFF] * 7, 0x7F])
    with pytest.raises(BadInputError, match="no bytes"):
        SourceLines(load_code_object(bytes(elf)))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "problem"),
    [
        ("json", ": 64", ": -64", "not Triton's metadata"),
        ("json", ": 64", f": {2**62}", "too large"),
        ("ttgir", "= 16", "= " + "9" * 5000, "n to be a multiple"),
    ],
    ids=["negative scratch", "huge scratch", "huge divisibility"],
)
def test_a_triton_cache_with_an_absurd_number_is_bad_input(suffix, old, new, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_triton_cache()
    path = tmp_path / f"cache/HASH/scale.{suffix}"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(difftest.BadInputError, match=problem):
        use_triton_cache(path)
