"""printf and assert with no runtime. The right text is what the host's own printf gives."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import difftest
from difftest.api.launch import KernelFaultError
from difftest.machine.services import serving
from difftest.machine.services.formatting import PackedValues, formatted
from difftest.report.html import render_html
from difftest.report.terminal import render_text
from difftest.trace.writer import TraceWriter
from tests.sources import KERNELS

ONE = {"workgroups": 1, "workgroup_size": 1}
BUILDS = [("gfx942", "-O3"), ("gfx1201", "-O0"), ("gfx1100", "-mprintf-kind=buffered")]


@pytest.fixture(scope="module")
def host_text(llvm, tmp_path_factory):
    def printed(statements):
        folder = tmp_path_factory.mktemp("host")
        (folder / "main.c").write_text(f'#include <stdio.h>\n#include "printing.h"\nint main() {{ {statements} }}')
        subprocess.run(["clang-22", "-w", f"-I{KERNELS}", "main.c"], cwd=folder, check=True)
        return subprocess.check_output([folder / "a.out"], text=True)

    return printed


@pytest.fixture(scope="module")
def code(hipcc, tmp_path_factory):
    @cache
    def build(target="gfx942", option="-O3"):
        path = tmp_path_factory.mktemp("code") / "printing.o"
        options = ["-O3", "-gline-tables-only", "--cuda-device-only", f"--offload-arch={target}", option]
        subprocess.run([hipcc, *options, "-c", KERNELS / "printing.hip", "-o", path], check=True)
        return path

    return lambda target="gfx942", option="-O3": build(target, option)


@pytest.mark.parametrize("build", BUILDS)
def test_hip_prints_what_the_host_prints(code, host_text, capsys, build):
    for n in 7, 12:
        run = difftest.load(code(*build))["formats"].launch(**ONE, args=[np.int32(n)], hazards=True)
        assert run.printed.text == capsys.readouterr().out == host_text(f"int n = {n}; PRINT_ALL(n) PRINT_MORE(n)")
        assert (run.hazards.findings, run.assumptions) == ((), ())


@pytest.mark.parametrize("options", [[], ["-O0"], ["-mcode-object-version=4"]])
def test_opencl_prints_what_the_host_prints(host_text, options):
    kernels = difftest.load(KERNELS / "printing.cl", "gfx90a", options=options)
    run = kernels["formats"].launch(**ONE, args=[np.int32(7)], hazards=True)
    assert (run.printed.text, run.hazards.findings) == (host_text("int n = 7; PRINT_ALL(n)"), ())
    assert kernels["vectors"].launch(**ONE, args=[np.int32(7)]).printed.text == "1,-2,3,7 0.5,7.0 a,b,7 -1,7 -3,7\n"


@pytest.mark.parametrize("build", BUILDS)
def test_many_waves_print_in_one_order_on_any_number_of_threads(code, build):
    lines = [f"work-item {id} of {'many' if id % 3 else 'a good many'}\n" for id in range(12 * 320)]
    kernel, texts = difftest.load(code(*build))["everyone"], set()
    for options in {"threads": 1}, {"threads": 4}, {"hazards": True}, {"trace": True}:
        lengths = np.ones(len(lines), np.int32)
        run = kernel.launch(workgroups=12, workgroup_size=320, args=[lengths], **options)
        texts.add(run.printed.text)
        assert not (run.hazards and run.hazards.findings)
        assert lengths.tolist() == [len(line) * ("buffered" not in build[1]) for line in lines]
    assert [sorted(text.splitlines(keepends=True)) for text in texts] == [sorted(lines)]


def test_a_barrier_orders_the_text(code):
    run = difftest.load(code())["in_turn"].launch(workgroups=1, workgroup_size=256)
    assert run.printed.text == "wave 3\nwave 2\nwave 1\nwave 0\n"


def test_the_text_is_bounded(code, monkeypatch):
    monkeypatch.setattr(serving, "MOST_PRINTED_BYTES", 10)
    printed = difftest.load(code())["in_turn"].launch(workgroups=1, workgroup_size=256).printed
    assert (printed.text, printed.omitted) == ("wave 3\nwav", 18)
    assert str(printed).endswith("\n... and 18 more bytes\n")


def checked(code, wrong):
    values = np.arange(256, dtype=np.int32)
    values[list(wrong)] = list(wrong.values())
    return difftest.load(code)["checked"].workload(workgroups=2, workgroup_size=128, args=[values, values * 0])


@pytest.mark.parametrize("build", BUILDS)
def test_a_failed_assertion_is_a_finding_with_its_line_and_lanes(code, build):
    verdict = difftest.run(checked(code(*build), {130: 5000, 133: 1000}), hazards=True)
    (finding,) = verdict.findings
    assert (finding.kind, finding.workgroup, finding.wave, finding.lanes) == ("assertion", (1, 0, 0), 0, (2, 5))
    line = (KERNELS / "printing.hip").read_text().split("\n").index("  assert(values[id] < 1000);") + 1
    assert f"printing.hip:{line}: " in finding.message
    assert "`values[id] < 1000' failed" in verdict.summary
    assert render_text(verdict).count("Device-side assertion") == 1
    assert [(each.line, each.text) for each in verdict.sources] == [(line, "assert(values[id] < 1000);")]
    assert difftest.run(checked(code(*build), {}), hazards=True).verdict == "ran"


def test_each_waves_assertion_is_its_own(code):
    for wrong in {3: -1, 70: 5000}, {3: 5000, 70: -1}:
        with pytest.raises(KernelFaultError) as fault:
            difftest.launch(checked(code(), wrong))
        (finding,) = fault.value.run.findings
        (lane,) = finding.lanes
        assert (">= 0" if wrong[64 * finding.wave + lane] < 0 else "< 1000") in finding.message


def test_reports_show_the_text_once_and_as_text(code, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    difftest.save_workload(checked(code(), {}), ".")
    Path("wrong").mkdir()
    np.save("wrong/arg1.npy", np.arange(256, dtype=np.int32))
    for line, status in (
        ("run workload.toml", 0),
        ("why workload.toml arg1[3]", 0),
        ("bisect workload.toml --against wrong", 1),
    ):
        shown = command(f"{line} --json report.json", status)
        assert (shown.count("checking \\x1b[31m<b>\n"), "\x1b" in shown) == (1, False)
        assert json.loads(Path("report.json").read_text())["printed"] == {
            "text": "checking \x1b[31m<b>\n",
            "omitted": 0,
        }
    assert "checking \\x1b[31m&lt;b&gt;" in render_html(difftest.run("workload.toml"))


def test_no_instruction_is_blamed_for_another_runtimes_protocol(code, tmp_path):
    workload = checked(code(), {})
    wrong = difftest.bisect(workload, lambda each: {name: buffer.data for name, buffer in each.buffers.items()})
    assert wrong.verdict == "diverge"
    assert any("the kernel prints" in note for note in wrong.notes)
    other = checked(code(), {5: 6})
    theirs = difftest.launch(other, trace=True).trace
    for producer, verdict in ("difftest", "diverge"), ("a debugger", "inconclusive"):
        with TraceWriter(tmp_path / "theirs.arrow", replace(theirs.header, producer=producer)) as writer:
            for batch in theirs.batches():
                writer.write(batch)
        assert difftest.bisect(workload, tmp_path / "theirs.arrow").verdict == verdict


def test_more_waves_than_packets(code):
    lengths = np.zeros(3000, np.int32)
    run = difftest.load(code())["everyone"].launch(workgroups=3000, workgroup_size=1, args=[lengths], hazards=True)
    assert [int(line.split()[1]) for line in run.printed.text.splitlines()] == list(range(3000))
    assert not run.hazards.findings


def test_malloc_is_refused(code):
    with pytest.raises(difftest.UnsupportedError, match=r"`malloc`.*difftest app"):
        difftest.load(code())["allocating"].launch(**ONE, args=[np.zeros(1, np.uint64)])


def test_a_recorded_dispatch_prints_what_it_printed_under_hip(hipcc, tmp_path, capfd):
    main = '#include "printing.hip"\nint main() { formats<<<1, 2>>>(5); return hipDeviceSynchronize(); }'
    (tmp_path / "main.hip").write_text(main.replace("printing.hip", "formats.hip"))
    source = (KERNELS / "printing.hip").read_text()
    (tmp_path / "formats.hip").write_text(source[: source.index("__global__ void everyone")])
    shutil.copy(KERNELS / "printing.h", tmp_path)
    subprocess.run([hipcc, "-O2", "--offload-arch=gfx942", "main.hip"], cwd=tmp_path, check=True)
    assert difftest.app([str(tmp_path / "a.out")], "gfx942", record=tmp_path / "recorded").exit_status == 0
    (manifest,) = tmp_path.glob("recorded/*/workload.toml")
    ours, hips = difftest.run(manifest, hazards=True), capfd.readouterr().out
    assert ours.exit_status == 0
    # HIP steps over a string by the length that it printed, so it garbles what follows one with a width or precision.
    assert [line for line in ours.printed.text.split("\n") if "[" not in line and "ab" not in line] == [
        line for line in hips.split("\n") if "[" not in line and "ab" not in line
    ]


@pytest.mark.parametrize(
    ("template", "text"),
    [(b"%n%d", b"2"), (b"%d %d %d!", b"1 2 "), (b"100% %y", b"100% %y"), (b"%999999999d", b" " * 4095 + b"1")],
)
def test_a_bad_format_does_no_harm(template, text):
    assert formatted(template, PackedValues(np.array([1, 2], np.uint64).tobytes())) == text
