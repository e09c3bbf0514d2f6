"""The default tolerance, from the user's side. Every reference is numpy's."""

import json
from dataclasses import replace

import numpy as np
import pytest

import difftest
from benchmarks import tolerance as benchmark
from difftest.analysis.elements import outputs_of
from difftest.machine import perturbation
from difftest.workload.export import save_workload
from tests.sources import require_triton
from tests.trials.rounded import attention, gemm, opencl, rows, scores


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def triton():
    require_triton()


@pytest.fixture
def perturbed_runs(monkeypatch):
    seeds, execute = [], perturbation.execute

    def counting(workload, settings):
        seeds.append(settings.perturbation)
        return execute(workload, settings)

    monkeypatch.setattr(perturbation, "execute", counting)
    return seeds


def check_of(subject, **options):
    (check,) = difftest.run(subject.workload.copy(), **options).outputs
    return check


def unchecked(subject):
    buffers = {name: replace(buffer, expect=None) for name, buffer in subject.workload.buffers.items()}
    return replace(subject.workload, buffers=buffers)


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("adds", [False, True])
def test_a_mask_does_not_hide_scores_that_are_all_zero(generator, adds):
    assert not check_of(scores("gfx942", generator, adds=adds)).wrong
    assert check_of(scores("gfx942", generator, adds=adds, scale=0.0)).wrong == 64 * 12


@pytest.mark.usefixtures("triton", "few_experiments")
@pytest.mark.parametrize("has_expect", [False, True])
def test_a_mask_does_not_hide_a_difference_between_two_builds(has_expect):
    right, wrong = (
        scores("gfx942", np.random.default_rng(0), **options) for options in ({}, {"adds": True, "scale": 0.0})
    )
    first, second = (each.workload if has_expect else unchecked(each) for each in (right, wrong))
    verdict = difftest.bisect(first, against=second)
    assert verdict.verdict == "diverge"
    assert [each.wrong for each in verdict.patterns] == [64 * 12]


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize(
    "make",
    [
        lambda generator: attention("gfx942", "bf16", "bf16", generator),
        lambda generator: attention("gfx1100", "bf16", "f32", generator),
        lambda generator: attention("gfx90a", "bf16", "f32", generator, rounding="rtz"),
        lambda generator: gemm("gfx1100", "f16", "f32", 16384, generator),
        lambda generator: gemm("gfx942", "f32", "f32", 512, generator, precision="tf32"),
        lambda generator: gemm("gfx1250", "bf16", "f32", 1024, generator, spread=20),
        lambda generator: rows("gfx942", "gelu", "f32", generator, scale=3.0),
    ],
    ids=["bf16", "bf16 by integers", "bf16 truncated", "long K", "xf32", "rows of all sizes", "a tail that cancels"],
)
def test_right_kernels_pass_by_their_noise(generator, make):
    check = check_of(make(generator))
    assert not check.wrong
    assert check.noise.allowed > 0


@pytest.mark.usefixtures("triton")
def test_a_reference_in_f32_will_do_for_each_kind_of_fp8(generator):
    for target, dtype in ("gfx942", "fp8_fnuz"), ("gfx1201", "fp8"):
        subject = gemm(target, dtype, "f32", 4096, generator)
        a, b = (subject.workload.buffers[name].data.astype(np.float32) for name in "ab")
        difftest.expect(subject.workload, "c", a @ b)
        assert not check_of(subject).wrong


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("sum", "f16", {}),
        ("sum", "f32", {"total": "f16"}),
        ("sum", "f32", {"total": "f16", "mean": 1.0}),
        ("sum", "f32", {"total": "f16", "count": 1}),
        ("sum", "f64", {"total": "f32"}),
        ("variance", "f32", {"mean": 1000.0}),
    ],
)
def test_noise_that_leaves_too_few_bits_excuses_nothing(generator, name, dtype, options):
    verdict = difftest.run(opencl("gfx942", name, dtype, 1000, generator, **options).workload)
    (check,) = verdict.outputs
    assert verdict.verdict == "diverge"
    assert check.noise.bits < check.noise.needed_bits
    assert f"leaves only {check.noise.bits} significant bits" in " ".join(difftest.render(verdict).split())


@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize(("total", "out", "k"), [("f16", "f32", 256), ("f16", "f16", 1024), ("bf16", "f32", 256)])
def test_a_gemm_may_not_sum_in_a_narrow_type(generator, total, out, k):
    check = check_of(gemm("gfx942", total, out, k, generator, total=total))
    assert check.wrong
    assert check.noise.sums_narrowly


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
@pytest.mark.parametrize("name", ["scaled_sum", "distance"])
def test_an_error_that_only_cancellation_shows_is_allowed_for(generator, name, dtype):
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"]
    check = check_of(opencl("gfx942", name, dtype, 2, generator, count=1 << 16, options=options))
    assert not check.wrong


def test_masks_do_not_count_as_significant_bits(generator):
    def mask(x):
        x[64:] = 0
        x[64:, -2:] = 0.3, -60000

    check = check_of(opencl("gfx942", "sum", "f32", 1000, generator, total="f16", edit=mask))
    assert check.wrong
    assert check.noise.bits <= 7


def test_single_elements_may_cancel_to_nearly_nothing(generator):
    def cancel(x):
        x[::50, -1] -= x[::50].sum(1, dtype=np.float64).astype(np.float32)

    subject = opencl("gfx942", "sum", "f32", 1000, generator, edit=cancel)
    assert not check_of(subject).wrong
    errors = np.abs(finished(subject)[::50] / subject.reference[::50] - 1)
    assert np.median(errors) > 1


def finished(subject):
    difftest.run(copy := subject.workload.copy())
    return copy.buffers[subject.output].data


def test_one_element_fails_at_ten_times_the_worst_rounding_error(generator):
    subject = opencl("gfx942", "sum", "f32", 1000, generator)
    expected = subject.reference.copy()
    expected[7] += 10 * np.abs(finished(subject) - expected).max()
    difftest.expect(subject.workload, "arg1", expected)
    check = check_of(subject)
    assert [each.index for each in check.first_wrong] == [(7,)]


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100"])
def test_indices_that_are_divided_in_floats_are_not_perturbed(generator, target):
    check = check_of(opencl(target, "strided_sum", "f32", 300, generator))
    assert not check.wrong
    assert check.noise.bits >= 19


def test_exact_data_is_allowed_no_noise(generator):
    subject = opencl("gfx942", "sum", "f32", 1000, generator, edit=lambda x: np.rint(x, out=x))
    difftest.expect(subject.workload, "arg1", subject.reference * (1 + 2.0**-19))
    check = check_of(subject)
    assert check.wrong == np.count_nonzero(subject.reference)
    assert check.noise.allowed == 0


def test_only_a_default_that_is_missed_costs_more_runs(generator, perturbed_runs):
    assert check_of(opencl("gfx942", "sum", "f32", 1000, generator, total="f64")).noise is None
    subject = opencl("gfx942", "sum", "f32", 1000, generator)
    for given in {"rtol": 1e-7}, {"atol": 1e-7}, {"exact": True}:
        difftest.expect(subject.workload, "arg1", subject.reference, **given)
        assert check_of(subject).wrong
    assert perturbed_runs == []
    difftest.expect(subject.workload, "arg1", subject.reference)
    assert check_of(subject).noise.runs == len(perturbed_runs) > 0


def test_a_perturbed_run_that_goes_astray_shows_nothing(generator, monkeypatch):
    execute = perturbation.execute
    monkeypatch.setattr(perturbation, "execute", lambda workload, settings: execute(workload, settings.limited_to(9)))
    check = check_of(opencl("gfx942", "sum", "f32", 1000, generator))
    assert check.wrong
    assert (check.noise.runs, check.noise.allowed) == (0, 0)


@pytest.mark.parametrize("name", ["sum", "atomic_sum"])
def test_the_threads_change_nothing(generator, name):
    subject = opencl("gfx942", name, "f32", 100, generator)
    alone, together = (check_of(subject, threads=threads) for threads in (1, 4))
    assert alone.noise
    assert alone == together


def test_an_exported_workload_means_the_same(generator, tmp_path):
    subject = opencl("gfx942", "sum", "f32", 1000, generator)
    manifest = save_workload(subject.workload, tmp_path)
    assert difftest.run(manifest).outputs == (check_of(subject),)
    assert difftest.check([manifest]).verdict == "agree"


def test_every_report_says_what_was_allowed(generator):
    verdict = difftest.run(opencl("gfx942", "sum", "f32", 1000, generator).workload)
    (check,) = json.loads(difftest.render(verdict, "json"))["outputs"]
    words = f"4 ulp, plus rounding noise of up to {check['noise']['allowed']:.2g}"
    assert check["tolerance"].startswith(words)
    for kind in "text", "html":
        assert words in " ".join(difftest.render(verdict, kind).split())


@pytest.mark.usefixtures("few_experiments")
def test_two_builds_each_have_their_own_noise():
    def build(name, **options):
        return unchecked(opencl("gfx942", name, "f32", 1000, np.random.default_rng(0), count=64, **options))

    careful = build("compensated_sum")
    for pair in (careful, build("sum")), (build("sum"), careful):
        assert difftest.bisect(pair[0], against=pair[1]).verdict == "agree"
    assert difftest.bisect(careful, against=build("sum", total="f16")).verdict == "diverge"


def test_outputs_from_elsewhere_may_be_summed_in_another_order(generator, tmp_path):
    subject = opencl("gfx942", "sum", "f32", 1000, generator, count=128)
    assert difftest.bisect(subject.workload).verdict == "agree"
    theirs = subject.workload.buffers["arg0"].data[:, ::-1].cumsum(1)[:, -1]
    np.save(tmp_path / "arg1.npy", theirs)
    assert difftest.bisect(unchecked(subject), against=tmp_path).verdict == "agree"
    theirs[70] += 0.01
    np.save(tmp_path / "arg1.npy", theirs)
    assert [each.first for each in difftest.bisect(unchecked(subject), against=tmp_path).patterns] == ["arg1[70]"]
    small = difftest.reduce(unchecked(subject), against=tmp_path, output=tmp_path / "small")
    assert [[each.index for each in check.first_wrong] for check in small.outputs] == [[(70,)]]


@pytest.mark.usefixtures("triton")
def test_an_executor_may_sum_products_in_its_own_way(generator):
    def executor(workload):
        difftest.run(workload, arithmetic="fast", hazards=False)
        return outputs_of(workload)

    verdict = difftest.bisect(unchecked(gemm("gfx1100", "f16", "f32", 4096, generator, m=32, n=32)), against=executor)
    assert verdict.verdict == "agree"


def test_the_benchmark_prints_both_figures(capsys):
    with pytest.raises(SystemExit) as stop:
        benchmark.main("tuned", faults=3, only="opencl gfx90a sum")
    assert not stop.value.code
    assert "| tuned | 1 | 0 of 1 | 1 | 3 of 3 (100.0%) |" in capsys.readouterr().out
