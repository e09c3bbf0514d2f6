"""Which instructions a run executed. A trace, the decoder and the sources themselves are the witnesses."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import difftest
from difftest.analysis.coverage import _within
from difftest.cli.main import main
from difftest.codeobject.kernel import CodeObject
from difftest.isa.decoder import instruction_size
from difftest.machine.native.boundaries import instruction_starts
from difftest.workload.build import build

CORPUS = Path(__file__).resolve().parents[2] / "corpus"

BRANCHES = """.text
.globl choose
.p2align 8
.type choose,@function
choose:
  s_load_dword s2, s[0:1], 0
  s_waitcnt lgkmcnt(0)
  s_cmp_eq_u32 s2, 0
  s_cbranch_scc1 zero
other:
  v_mov_b32 v0, 0x12345
  v_mov_b32 v0, 2
  s_endpgm
zero:
  v_mov_b32 v0, 1
  s_endpgm
.p2align 8
.rodata
.p2align 6
.amdhsa_kernel choose
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 4
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 3
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 1]
amdhsa.kernels:
  - { .name: choose, .symbol: choose.kd, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0,
      .kernarg_segment_align: 4, .kernarg_segment_size: 4, .max_flat_workgroup_size: 64, .sgpr_count: 3,
      .vgpr_count: 1, .wavefront_size: 64, .args: [{ .offset: 0, .size: 4, .value_kind: by_value }] }
.end_amdgpu_metadata
"""


@pytest.fixture
def branches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("choose.s").write_text(BRANCHES)
    launch = '[[dispatch]]\ncode = "choose.s"\ntarget = "gfx908"\nworkgroups = 1\nworkgroup_size = 64\n'
    for value in (0, 1):
        Path(f"{value}.toml").write_text(f"{launch}args = [{{ u32 = {value} }}]")


def gaps(verdict):
    (kernel,) = verdict.coverage
    return kernel.executed, kernel.instructions, [(gap.label, gap.instructions) for gap in kernel.unexecuted]


def line_counts(path):
    source, *rows = Path(path).read_text().splitlines()
    assert source == f"SF:{Path('choose.s').resolve()}" and rows[-1] == "end_of_record"
    counts = (row[3:].split(",") for row in rows if row.startswith("DA:"))
    return {int(line): int(hits) for line, hits in counts}, rows[-3:-1]


def test_a_run_owes_nothing_to_what_an_earlier_one_translated(branches):
    workload = difftest.load_workload("0.toml")
    assert gaps(difftest.run(workload)) == (6, 9, [("other", 3)])
    assert gaps(difftest.run(workload.with_dispatch(0, args=[b"\1\0\0\0"]))) == (7, 9, [("zero", 2)])


def test_a_run_says_what_it_missed(branches, capsys):
    assert main(["run", "0.toml", "--lcov", "run.info", "--html", "run.html"]) == 0
    assert "coverage: 6 of 9 instructions were executed (66%). Never executed: 3 at other." in capsys.readouterr().out
    assert "<code>other</code>" in Path("run.html").read_text()
    assert line_counts("run.info") == ({6: 1, 7: 1, 8: 1, 9: 1, 11: 0, 12: 0, 13: 0, 15: 1, 16: 1}, ["LH:6", "LF:9"])


def test_a_check_adds_its_runs_up_even_when_it_resumes(branches):
    for again in ([], ["--resume"]):
        reports = ["--lcov", "check.info", "--json", "check.json", "--results", "results.parquet"]
        assert main(["check", "0.toml", "1.toml", "--jobs", "1", *reports, *again]) == 0
        assert json.loads(Path("check.json").read_text())["coverage"] == [
            {"name": "choose for gfx908", "instructions": 9, "executed": 9, "unexecuted": []}
        ]
        assert line_counts("check.info")[0] == {6: 2, 7: 2, 8: 2, 9: 2, 11: 1, 12: 1, 13: 1, 15: 1, 16: 1}


def test_a_run_that_is_stopped_claims_no_coverage(tmp_path):
    verdict = difftest.run(CORPUS / "gemm/gemm.toml", max_instructions=50, lcov=tmp_path / "run.info")
    assert (verdict.verdict, verdict.coverage, (tmp_path / "run.info").read_text()) == ("fault", (), "")
    assert any("lcov file is empty" in note for note in verdict.notes)


def test_the_count_is_that_of_the_distinct_pcs_in_a_trace(tmp_path):
    difftest.replay([CORPUS / "tensilelite/ClientParameters.ini"], export=tmp_path)
    manifest = min(tmp_path.rglob("workload.toml"))
    difftest.run(manifest, trace=tmp_path / "run.arrow", hazards=False)
    pcs = set(pa.ipc.open_file(tmp_path / "run.arrow").read_all()["pc"].to_pylist())
    (kernel,) = difftest.run(manifest, hazards=False, threads=2).coverage
    assert kernel.executed == len(pcs) == kernel.instructions - sum(gap.instructions for gap in kernel.unexecuted)


@pytest.mark.parametrize("spans", [[], [(8, 8)], [(0, 40), (8, 12), (56, 76)], [(4, 20), (12, 28), (28, 32), (36, 36)]])
def test_spans_may_overlap_or_nest(spans):
    pcs = np.arange(0, 80, 4)
    assert _within(pcs, spans).tolist() == [any(first <= pc <= last for first, last in spans) for pc in pcs]


@pytest.mark.parametrize("target", ["gfx90a", "gfx1030", "gfx1100", "gfx1250"])
def test_boundaries_are_the_decoders(kernel_sources, target):
    code = CodeObject(build(kernel_sources / "named_gemm.cl", target, ["-DFAULT=NONE", "-O0"]), "gemm")
    (kernel,) = code.kernels.values()
    text = code.text[kernel.entry - code.text_address : kernel.end - code.text_address]
    starts = instruction_starts(text, code.target, kernel.wave_size).tolist()
    assert [start + instruction_size(text, start, code.target) for start in starts] == [*starts[1:], len(text)]
