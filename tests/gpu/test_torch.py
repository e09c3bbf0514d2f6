import copy
import re
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.triton import gpu

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
kernels = pytest.importorskip("tests.gpu.gpu_kernels")


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.fixture
def gfx942():
    with gpu("gfx942"):
        yield


def scaled(x, factor):
    out = torch.empty_like(x)
    kernels.scale[(triton.cdiv(x.numel(), 256),)](x.contiguous(), out, x.numel(), factor)
    return out


def test_tensors_say_where_they_are(gfx942):
    host, there = torch.ones(4), torch.ones(4, device="cuda")
    with torch.device("cuda"):
        by_default = torch.zeros(2)
    on_gpu = [there[1:], there + 1, host.cuda(), host.to("cuda:0", torch.half), host.to(there), host.type_as(there)]
    on_gpu += [torch.cat([there, there]), there.max(0).indices, there.new_zeros(2), torch.rand_like(host, device=0)]
    on_gpu += [by_default, torch.nn.Linear(2, 2).to("cuda").weight, copy.deepcopy(there), there.to(torch.int8)]
    on_gpu += [torch.vmap(torch.neg)(there), torch.func.grad(torch.sum)(there)]
    on_host = [host, there.cpu(), there.to("cpu", torch.half), host.copy_(there), there.new_zeros(2, device="cpu")]
    on_host += [torch.zeros(2), host.view_as(there), host.pin_memory()]
    assert [(str(each.device), each.is_cuda) for each in on_gpu] == [("cuda:0", True)] * len(on_gpu)
    assert [(str(each.device), each.is_cuda) for each in on_host] == [("cpu", False)] * len(on_host)
    assert "device='cuda:0'" in repr(there)
    with pytest.raises(TypeError, match="cpu"):
        there.numpy()
    with pytest.raises(RuntimeError, match="one GPU"):
        host.to("cuda:1")


def test_a_move_is_a_copy(gfx942):
    array = np.ones(4, np.float32)
    host = torch.from_numpy(array)
    for there in host.cuda(), torch.as_tensor(array, device="cuda"), torch.as_tensor(host, device="cuda"):
        there.zero_().cpu().fill_(2)
        assert (array.tolist(), there.tolist(), host.is_cuda) == ([1] * 4, [0] * 4, False)


def test_kernels_run_in_both_passes_of_autograd(gfx942):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return scaled(x, 3.0)

        @staticmethod
        def backward(context, gradient):
            return scaled(gradient, 3.0) + torch.zeros(1, device=gradient.device)

    leaf = torch.arange(100.0, requires_grad=True)
    (x := leaf.cuda()).retain_grad()
    torch.utils.checkpoint.checkpoint(Triple.apply, x, use_reentrant=False).square().sum().backward()
    assert (x.grad.is_cuda, leaf.grad.is_cuda) == (True, False)
    assert leaf.grad.tolist() == [18.0 * i for i in range(100)]


def test_a_custom_operator_runs_the_kernel_for_its_side(gfx942):
    library = torch.library.Library("difftest_sides", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: scaled(x, 2.0), "CUDA")
    library.impl("twice", lambda x: -x, "CPU")
    assert [torch.ops.difftest_sides.twice(torch.ones(1, device=side)).item() for side in ("cuda", "cpu")] == [2, -1]


def test_autocast_for_cuda_reaches_only_tensors_there(gfx942):
    host = torch.ones(2, 2)
    with torch.autocast("cuda", torch.bfloat16):
        assert ((host.cuda() @ host.cuda()).dtype, (host @ host).dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(("target", "units", "lanes"), [("gfx942", 304, 64), ("gfx1100", 96, 32)])
def test_the_gpu_is_the_real_part_and_is_gone_afterwards(target, units, lanes):
    from triton._internal_testing import is_hip

    with gpu(target):
        properties = torch.cuda.get_device_properties(0)
        assert (properties.multi_processor_count, properties.warp_size) == (units, lanes)
        assert properties.gcnArchName.startswith(target) and torch.version.hip and is_hip()
        x = torch.ones(3, device="cuda")
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            assert torch.cuda.current_stream() is stream
            assert kernels.scale[(1,)](x, x, 3, 2.0).metadata.target.arch == target
        stream.record_event().synchronize()
        assert x.tolist() == [2, 2, 2] and torch.cuda.current_stream() is not stream
    assert not (torch.cuda.is_available() or torch.version.hip or x.is_cuda or is_hip())


def test_operations_that_the_cpu_lacks(gfx942):
    a = torch.tensor([[2048, 1]], dtype=torch.half, device="cuda")
    b = torch.ones(2, 1, dtype=torch.half, device="cuda", requires_grad=True)
    assert (torch.mm(a, b, out_dtype=torch.float32).item(), (a @ b).item(), (a @ b).dtype) == (2049, 2048, torch.half)
    assert torch.autograd.grad(a @ b, b)[0].tolist() == [[2048], [1]]
    total = torch.ones(1, 1, device="cuda")
    torch.addmm(total, a, b.detach(), out_dtype=torch.float32, out=total)
    assert total.item() == 2050
    assert torch.histc(torch.tensor([0, 2, 2], device="cuda"), bins=3, min=0, max=2).tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_sums_of_narrow_floats_are_kept_in_f32(gfx942, dtype):
    rows, where = 4096, {"device": "cuda", "dtype": dtype}
    norm, table = torch.nn.LayerNorm(2, **where), torch.nn.Embedding(1, 2, **where)
    outputs = norm(torch.rand(rows, 2, **where)), table(torch.zeros(rows, dtype=torch.long, device="cuda"))
    sum(outputs).sum().backward()
    assert [each.dtype for each in outputs] == [dtype] * 2
    assert norm.bias.grad.tolist() == table.weight.grad[0].tolist() == [rows] * 2
    logits = torch.randn(4, rows, **where)
    assert torch.equal(logits.log_softmax(1), logits.float().log_softmax(1).to(dtype))


def test_seeds_repeat(gfx942):
    def drawn():
        torch.cuda.manual_seed(5)
        generator = torch.Generator(device="cuda").manual_seed(6)
        return torch.rand(3, device="cuda").tolist(), torch.rand(3, device="cuda", generator=generator).tolist()

    assert drawn() == drawn()


def test_a_kernel_follows_pointers_but_not_to_the_host(gfx942):
    sources = [torch.arange(4.0, device="cuda")[i:] for i in range(3)]
    table, out = torch.tensor([each.data_ptr() for each in sources], device="cuda"), torch.empty(3, device="cuda")
    kernels.gather[(3,)](table, out)
    assert out.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="cpu tensor"):
        kernels.gather[(3,)](table, out.cpu())


def test_what_nothing_has_written_must_not_be_used(tmp_path):
    with gpu("gfx942"):
        x = torch.empty(128, device="cuda")
        x[:64] = 1
        assert scaled(x[:64], 2.0).sum() == 128
    with pytest.raises(AssertionError, match="held no written value"), gpu("gfx942"):
        scaled(x, 0.0)
    with pytest.raises(AssertionError) as failure, gpu("gfx942", save=tmp_path):
        scaled(torch.empty(128, device="cuda"), 2.0)
    (finding,) = difftest.run(re.search("next: difftest run (.*)", str(failure.value))[1]).findings
    assert finding.kind == "uninitialized"


def test_a_kernel_prints_and_a_caught_assertion_still_fails(capsys):
    with pytest.raises(AssertionError, match="x must be positive"), gpu("gfx942"):
        kernels.speaks[(1,)](torch.tensor([7], device="cuda"), num_warps=1, debug=True)
        assert "x: 7" in capsys.readouterr().out
        with pytest.raises(difftest.KernelFaultError):
            kernels.speaks[(1,)](torch.tensor([-7], device="cuda"), num_warps=1, debug=True)


def test_a_benchmark_runs_once(gfx942):
    calls = []
    assert len(triton.testing.do_bench(lambda: calls.append(1), quantiles=[0.5, 0.2])) == 2
    assert calls == [1]


def tuned_total(n, *blocks, **options):
    configurations = [triton.Config({"BLOCK": block}, **options) for block in blocks]
    x, out = torch.rand(n, generator=torch.Generator().manual_seed(n)).cuda(), torch.zeros(1, device="cuda")
    triton.autotune(configurations, key=["n"])(kernels.total)[(1,)](x, out, n)
    return x, out


def test_every_configuration_can_be_compared(tmp_path):
    with gpu("gfx942"):
        tuned_total(1024 + 128, 64, 256, 128)
    with gpu("gfx942", all_configs=True):  # the sums differ, but only by rounding
        tuned_total(1 << 16, 64, 256, 128)
    with pytest.raises(AssertionError) as failure, gpu("gfx942", all_configs=True, save=tmp_path):
        tuned_total(1024 + 128, 256, 64, 128)
    assert re.search(r"got with: BLOCK: 256,.*\n  expected by 2 other", str(failure.value))
    assert difftest.run(Path(re.search(r"next: difftest \w+ (.*)", str(failure.value))[1])).verdict == "diverge"


@pytest.mark.parametrize("target", ["gfx942", "gfx1250"])
@pytest.mark.parametrize(("shifts", "phrase"), [((-1, 0), "load begins 4 bytes"), ((0, -2), "store begins 8 bytes")])
def test_a_negative_index_is_found_although_the_descriptor_hides_it(target, shifts, phrase):
    with gpu(target):
        kernels.shifted[(1,)](torch.ones(64, device="cuda"), torch.ones(64, device="cuda"), *shifts, FIRST=2)
    with pytest.raises(AssertionError, match=f"(?s){phrase} before its tensor.*gpu_kernels.py"), gpu(target):
        kernels.shifted[(1,)](torch.ones(64, device="cuda"), torch.ones(64, device="cuda"), *shifts)


def test_an_autotuner_passes_over_a_configuration_that_does_not_fit(gfx942):
    tuned = triton.autotune([triton.Config({}, num_warps=32), triton.Config({}, num_warps=1)], key=[])(kernels.scale)
    tuned[(1,)](x := torch.ones(3, device="cuda"), x, 3, 2.0)
    assert (tuned.best_config.num_warps, x.tolist()) == (1, [2, 2, 2])
    assert list(tuned.cache.values()) == [tuned.best_config]
