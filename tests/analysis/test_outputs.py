"""`why`, and bisecting from outputs alone or between builds that do not align."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from difftest import BadInputError, bisect, compare, load_workload, render, run, why
from difftest.analysis.elements import describe_places
from difftest.cli.main import main
from difftest.isa.encoder import encode
from difftest.machine.device import Part, Substitute
from difftest.machine.execution import execute
from difftest.semantics.faults import FAULTS
from difftest.workload.model import BufferPointer
from tests.analysis.subjects import ROUND, record, subject_named
from tests.trials import SEED, Grade, outputs
from tests.trials.mutations import chosen_mutation

ROOT = Path(__file__).resolve().parents[2]
GEMM = ROOT / "corpus/gemm"
MODELS = [name for name, model in FAULTS.items() if not model.serial]


def exchange(folder, *options, dispatches=('"in", "out"',)):
    text = 'target = "gfx1250"\n[buffers]\nin = { dtype = "i32", shape = 128, fill = "iota" }\n'
    text += 'out = { dtype = "i32", shape = 130 }\nagain = { dtype = "i32", shape = 128 }\n'
    for args in dispatches:
        text += f'[[dispatch]]\ncode = "{ROOT}/traces/exchange.cl"\noptions = {list(options)}\n'
        text += f"workgroups = 2\nworkgroup_size = 64\nargs = [{args}]\n"
    path = folder / f"{len(list(folder.iterdir()))}.toml"
    path.write_text(text)
    return path


def test_why_crosses_lds_a_barrier_and_an_earlier_dispatch(tmp_path):
    (found,) = why(exchange(tmp_path, "-g", dispatches=('"in", "out"', '"out", "again"')), " again[ 70 ]").slices
    giving = [link for link in found.links if not link.steers]
    chain = ["global_store_b32", "ds_load_b32", "ds_store_b32", "v_dual_lshlrev_b32", "global_load_b32"]
    assert [link.instruction.split()[0] for link in giving] == chain * 2
    assert (found.value, found.inputs) == (str(70 << 6), ("1 element of in [70]",))
    assert [(link.dispatch, link.wave, link.lanes) for link in giving[::5]] == [(1, 0, (6,)), (0, 1, (25,))]
    assert giving[2].crossing == "read by wave 0 after 1 barrier"
    assert giving[4].result.endswith(f"= {70 << 3:#010x} from out+{4 * 121:#x}")
    assert (giving[0].source, giving[3].source) == ("exchange.cl:13", "exchange.cl:9")


def test_why_finds_the_store_that_a_load_saw_though_a_later_one_replaces_it(tmp_path):
    workload = load_workload(exchange(tmp_path, dispatches=('"in", "out"', '"out", "again"', '"in", "out"')))
    first, second, third = workload.dispatches
    # The second dispatch reads what the first one's workgroup 1 stored, and the third overwrites that from workgroup 0.
    upper = BufferPointer("out", 4 * 64)
    second = replace(second, workgroups=(1, 1, 1), args=[upper, BufferPointer("again")])
    workload.dispatches[1:] = second, replace(third, workgroups=(1, 1, 1), args=[first.args[0], upper])
    assert why(workload, "again[6]").slices[0].inputs == ("1 element of in [70]",)


def test_why_says_that_nothing_stores_an_element(tmp_path):
    assert why(exchange(tmp_path), "out[129]").summary.startswith("Nothing stores out[129]")


@pytest.mark.parametrize("element", ["out", "out[130]", "out[1,2]", "lost[0]", "out[-1]"])
def test_why_refuses_what_is_no_element(tmp_path, element):
    with pytest.raises(BadInputError, match=re.escape(element[:3])):
        why(exchange(tmp_path), element)


@pytest.mark.parametrize("name", ["gemm", "gemm_desc", "gluon_gemm_tdm"])
def test_an_element_of_a_product_comes_from_its_row_and_column(name):
    (found,) = why(subject_named(name).workload, "c[70,17]").slices
    assert found.inputs[0] == "144 elements of a [70, all]"
    assert 144 <= int(found.inputs[1].split()[0]) < 200  # equal values in a transposed tile count too


def test_an_element_of_a_tensilelite_product_comes_from_its_row_and_column():
    workload = subject_named("ss").workload
    shape = workload.buffers["D"].data.shape
    (found,) = why(workload, f"D[{','.join(str(size // 2) for size in shape)}]").slices
    depth = workload.buffers["A"].data.shape[1]
    _, column, row = (size // 2 for size in shape)
    assert found.inputs == (
        f"{depth} elements of A [0, all, {row}]",
        f"{depth} elements of B [0, all, {column}]",
        f"1 element of C [0, {column}, {row}]",
    )


@pytest.mark.parametrize(
    ("places", "text"),
    [(np.s_[:, 1::4], "[all, 1 mod 4]"), (np.s_[2:5, 7], "[2-4, 7]"), (([1, 2], [3, 4]), "within [1-2, 3-4]")],
)
def test_patterns(places, text):
    flagged = np.zeros((8, 64), bool)
    flagged[places] = True
    assert describe_places(flagged) == text


@pytest.mark.parametrize("model", MODELS)
def test_each_fault_model_is_named_from_outputs(model, tmp_path, request):
    path = ROOT / "corpus" / model / "workload.toml"
    if "shared" in path.read_text():
        request.getfixturevalue("shared")
    run(path, faults=[model], save=tmp_path)
    verdict, proved = bisect(path, tmp_path), bisect(path, f"fault:{model}").divergence
    assert verdict.reproduced_by[0] == model
    assert "byte for byte" in verdict.summary
    assert (verdict.divergence.pc, verdict.divergence.certainty) == (proved.pc, "suspected")


def test_folders(tmp_path, capsys):
    workload, folder = exchange(tmp_path), tmp_path / "outputs"
    run(workload, save=folder)
    assert bisect(workload, folder).verdict == "agree"
    out = np.load(folder / "out.npy")
    (folder / "out.npy").unlink()
    assert bisect(workload, folder).verdict == "inconclusive"
    out[129] = 7
    out.tofile(folder / "out.bin")
    assert main(["bisect", str(workload), "--against", str(folder), "--html", str(tmp_path / "page.html")]) == 1
    assert "nothing stores out[129]" in capsys.readouterr().out
    out[:3].tofile(folder / "out.bin")
    with pytest.raises(BadInputError, match=r"out\.bin has 12 bytes"):
        bisect(workload, folder)
    with pytest.raises(BadInputError, match="no `expect`"):
        bisect(workload)


@pytest.mark.usefixtures("few_experiments")
def test_expect_is_the_default_side():
    workload = load_workload(GEMM / "gemm.toml")
    assert bisect(workload).verdict == "agree"
    workload.buffers["c"].expect.values[3, 17] += 1
    verdict = bisect(workload)
    assert (verdict.patterns[0].where, verdict.slices[0].element) == ("[3, 17]", "c[3,17]")
    assert (verdict.divergence.certainty, verdict.divergence.instruction[:12]) == ("suspected", "global_store")


def test_the_suspects_of_a_long_run_come_from_a_few_of_its_workgroups(tmp_path):
    def wide(*options):
        path = exchange(tmp_path, *options)
        text = path.read_text().replace("workgroups = 2", "workgroups = 2048")
        path.write_text(re.sub(r"shape = \d+", f"shape = {2048 * 64}", text))
        return path

    right, wrong = wide(), wide("-DSHIFT=2")
    run(wrong, save=tmp_path / "outputs")
    suspects = json.loads(render(bisect(right, tmp_path / "outputs"), "json"))["suspects"]
    exact = [each["pc"] for each in suspects[:5] if "gives exactly" in each["reason"]]
    assert bisect(right, wrong).divergence.pc in exact


def test_builds_that_do_not_align_are_compared_by_stores(tmp_path):
    optimised, plain = exchange(tmp_path), exchange(tmp_path, "-O0")
    assert bisect(optimised, plain).verdict == "agree"
    verdict = bisect(plain, exchange(tmp_path, "-DSHIFT=4"))
    assert (verdict.verdict, verdict.divergence.certainty) == ("diverge", "suspected")
    assert verdict.slices[0].element == verdict.slices[1].element
    lone = [link for link in verdict.slices[1].links if link.unmatched and not link.steers]
    assert re.search(r"lshlrev_b32\w* v\d+, 4,", lone[-1].instruction)


def renamed(kernel, pcs):
    """The same program with the value that it shifts in another register."""
    changes = {}
    for pc, role in pcs:
        instruction = kernel.instruction_at(pc)
        operands = instruction.operands | {role: instruction.operands[role]._replace(number=7)}
        changes[pc] = encode(instruction._replace(operands=operands), kernel.code_object.target, kernel.wave_size)
    return kernel.patched(changes)


def test_another_register_allocation_is_not_a_fault(tmp_path):
    path = exchange(tmp_path, "-O1")
    path.write_text(path.read_text().replace("gfx1250", "gfx1100"))
    workload = load_workload(path)
    store, shift = [link for link in why(workload, "out[0]").slices[0].links if not link.steers][2:4]
    other = workload.with_kernel(0, renamed(workload.dispatches[0].kernel, [(shift.pc, "vdst"), (store.pc, "data0")]))
    assert compare(record(workload)[0], record(other)[0]).divergence.certainty == "suspected"
    assert bisect(workload, other).verdict == "agree"


@pytest.mark.parametrize(
    ("pattern", "bit"), [("^v_exp_f32", None), ("^v_cmp_gt_i32_e32", None), ("^s_barrier", None), ("^buffer_load", 4)]
)
def test_the_mutated_instruction_is_the_first_suspect(pattern, bit):
    subject = subject_named("softmax on gfx1100")
    mutation = chosen_mutation(subject, pattern, bit)
    verdict, result = outputs.judged(subject, mutation)
    assert result.grade == Grade.RIGHT, result
    assert verdict.suspects[0].pc == mutation.pc
    assert "gives exactly" in verdict.suspects[0].reason


def test_the_outputs_of_a_drawn_mutant_diverge_and_prove_nothing():
    result = outputs.trial(SEED, SEED % len(ROUND))
    assert result.answer.startswith("diverge") and not result.grade.is_wrong, result


def test_a_substitute_runs_as_the_patched_kernel_does_and_leaves_no_trace(tmp_path):
    right, wrong = (load_workload(exchange(tmp_path, f"-DSHIFT={shift}")) for shift in (3, 4))
    pc, kernel = bisect(right, wrong).divergence.pc, wrong.dispatches[0].kernel
    substitute = Substitute(0, pc, bytes(kernel.code_object.read(pc, kernel.instruction_at(pc).size)))
    for own, shift in (None, 3), (substitute, 4), (None, 3):
        execute(finished := right.copy(), part=Part(substitute=own, only={0: [(1, 0, 0)]}))
        out = finished.buffers["out"].data
        assert (out[0], out[64]) == (right.buffers["out"].data[0], 127 << shift)
