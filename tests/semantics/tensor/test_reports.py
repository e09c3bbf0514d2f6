"""What verdicts say about tensor transfers."""

import io
import json
import re
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import difftest
from difftest.analysis.tiles import elements_of
from difftest.report.html import render_html
from difftest.report.json import render_json
from difftest.report.terminal import print_verdict
from difftest.semantics.tensor.descriptor import describe
from difftest.state.assumptions import Assumption
from difftest.trace.wave import Waves
from tests.semantics.bench import assemble
from tests.semantics.tensor.test_transfers import BOTH_GROUPS, LDS, MEMORY, MODES, PLAIN, kernel, random_descriptors

CORPUS = Path(__file__).parents[3] / "corpus"


def rendered(verdict):
    terminal = io.StringIO()
    print_verdict(verdict, Console(file=terminal, width=120))
    return terminal.getvalue(), render_html(verdict)


def arguments(*descriptors):
    memory = np.arange(len(descriptors) * MEMORY).astype(np.uint8)
    return [np.stack([each.words() for each in descriptors]), memory, np.ones(len(descriptors) * LDS, np.uint8)]


def test_the_stride_bug_is_traced_from_its_shift_to_its_field():
    folder = CORPUS / "tdm-stride-packing"
    verdict = difftest.bisect(folder / "faulty.toml", folder / "workload.toml")
    found = json.loads(render_json(verdict))["divergence"]
    assert (found["instruction"], found["certainty"]) == ("s_lshr_b64 s[14:15], s[12:13], 32", "proved")
    transfer = found["transfer"]
    assert transfer["steps"][0]["instruction"].startswith("tensor_load_to_lds")
    differing = [(field["name"], field["values"]) for field in transfer["fields"] if field["differs"]]
    assert differing == [("tensor_dim1_stride", [0x2345, 0x12345])]
    assert transfer["element"]["coordinates"] == [0, 0, 1]
    assert [side["address"] for side in transfer["element"]["sides"]] == ["source+0x8d14", "source+0x48d14"]
    assert "tensor_dim1_stride of tensor_load_to_lds" in verdict.summary
    for text in rendered(verdict):
        for part in "0x2345", "0x12345", "tile_dim2", "(x0=0, x1=0, x2=1)", "source+0x48d14":
            assert part in text


def test_a_masked_tail_is_named_with_the_choice_that_it_rests_on(tmp_path):
    traces = [tmp_path / "right.arrow", tmp_path / "wrong.arrow"]
    for trace, faults in zip(traces, ([], ["tdm-iterate-bounds"]), strict=True):
        difftest.run(CORPUS / "tdm-iterate-bounds/workload.toml", trace=trace, faults=faults)
    verdict = difftest.compare(*traces)
    transfer = verdict.divergence.transfer
    # K = 203 leaves 75 for the second fetch, and so 11 for its third pass.
    assert (transfer.element.iteration, transfer.element.coordinates) == (2, (11, 0))
    assert [(side.fate, side.address) for side in transfer.element.sides] == [
        ("masked", "a+0x196"),
        ("moved", "a+0x196"),
    ]
    assert transfer.masked == ("336 of 1,536: x0 11-31 in pass 2", "none of 1,536")
    assert verdict.assumptions == (Assumption.ITERATE_BOUNDS.value,)
    for text in rendered(verdict):
        for part in transfer.masked[0], "global_addr_increment", "Sources conflict":
            assert part in text


def test_a_lost_store_is_not_called_masked():
    workload = kernel(False, BOTH_GROUPS).workload(workgroups=1, workgroup_size=32, args=arguments(PLAIN))
    transfer = difftest.bisect(workload, "fault:tdm-address-space").divergence.transfer
    assert [side.fate for side in transfer.element.sides] == ["moved", "not moved"]
    assert (transfer.differing_elements, transfer.masked) == (18, ("14 of 32: x0 6-7 and x1 3",) * 2)


def test_a_transfer_that_another_change_feeds_is_not_blamed_on_the_first():
    def build(first, second):
        body = "".join(f"s_mov_b32 s{16 + n}, {word}\n" for n, word in enumerate(replace(PLAIN, count=0).words()[:12]))
        body += f"s_mov_b32 s4, {first}\ns_nop 0\ns_mov_b32 s25, {second}\ntensor_load_to_lds s[16:19], s[20:27]"
        body += "\ns_load_b64 s[6:7], s[0:1], 0\nv_mov_b32 v1, s4\nv_mov_b32 v2, 0\nglobal_store_b32 v2, v1, s[6:7]"
        return assemble("gfx1250", body).workload(workgroups=1, workgroup_size=32, args=[np.zeros(1, np.uint32)])

    assert difftest.bisect(build(1, 1), build(1, 2)).divergence.transfer is not None
    found = difftest.bisect(build(1, 1), build(2, 2)).divergence
    assert (found.instruction, found.transfer) == ("s_mov_b32 s4, 1", None)


def test_a_fix_that_adds_an_instruction_still_names_the_field(tmp_path):
    folder = shutil.copytree(CORPUS / "tdm-stride-packing", tmp_path / "stride")
    for shared in "common.inc", ".difftest-root":
        shutil.copy(CORPUS / shared, tmp_path)
    source = (folder / "cube.s").read_text()
    (folder / "cube.s").write_text(re.sub(r"(?s)\.ifdef FAULTY.*s27, s14", "s_mov_b32 s27, s13", source))
    found = difftest.bisect(folder / "workload.toml", CORPUS / "tdm-stride-packing/workload.toml").divergence
    assert (found.instruction.split()[0], found.certainty) == ("s_lshr_b64", "suspected")
    differing = {field.name: field.values for field in found.transfer.fields if field.differs}
    assert differing == {"tensor_dim1_stride": (0x2345, 0x12345)}


def test_a_finding_shows_the_descriptor():
    args = arguments(replace(PLAIN, count=3))
    verdict = difftest.run(kernel(True, BOTH_GROUPS).workload(workgroups=1, workgroup_size=32, args=args))
    assert (verdict.verdict, dict(verdict.findings[0].descriptor)["count"]) == ("fault", 3)
    assert all("count=3" in text and "tile_dim0=8" in text for text in rendered(verdict))


@pytest.mark.parametrize("is_load", [True, False], ids=["load", "store"])
def test_a_trace_tells_each_element_s_ends_and_fate(is_load):
    chosen = [each for mode in MODES for each in islice(random_descriptors(mode, 2), 12)]
    chosen = [replace(each, lds=each.lds % 512, padding=each.padding and (256, 8), barrier=None) for each in chosen]
    chosen = [each for each in chosen if each.count and each.size < 8]  # all then fit in LDS
    args = arguments(*chosen)
    trace = kernel(is_load, BOTH_GROUPS).launch(workgroups=len(chosen), workgroup_size=32, args=args, trace=True).trace
    waves, base = Waves(trace), next(region.address for region in trace.header.regions if region.name == "arg1")
    for index, descriptor in enumerate(chosen):
        row = next(row for row in waves[index].rows(0, 99) if row.instruction.startswith("tensor_"))
        descriptor.address += base + index * MEMORY
        fields = describe([group.tolist() for group in np.split(descriptor.words(), [4, 12, 16])])
        offsets, _, inside = (np.concatenate(each).tolist() for each in zip(*descriptor.elements(), strict=True))
        expected = [
            ("moved" if is_inside else "masked", descriptor.address + offset * descriptor.size)
            for offset, is_inside in zip(offsets, inside, strict=True)
        ]
        assert [element[:2] for element in elements_of(row, fields, is_load).values()] == expected, descriptor
