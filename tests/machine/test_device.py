import gc
import math
import random
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.hazards.checked import CHECKS
from difftest.machine import device as machine
from difftest.machine.address_space import AddressSpace
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.state.records import Extent
from difftest.trace.header import Region
from difftest.workload.model import Buffer
from tests.analysis.subjects import record

ONE, WAVE = {"workgroups": 1, "workgroup_size": 1}, {"workgroups": 1, "workgroup_size": 64}
LANES = np.arange(64, dtype=np.uint32)
checked_or_not = pytest.mark.parametrize("hazards", [False, True])


@pytest.fixture
def code(kernels):
    return kernels("gfx90a")


def kinds(run):
    return [finding.kind for finding in run.hazards.findings]


@checked_or_not
def test_kernels_see_what_earlier_ones_wrote(code, hazards):
    device = difftest.Device(hazards=hazards)
    values, copied, out = device.upload(LANES), device.allocate(64, np.uint32), device.allocate(1, np.uint32)
    for turn in range(1, 4):
        runs = [
            device.dispatch(code["increment"], args=[values], **WAVE),
            device.dispatch(code["copy"], args=[values, copied], **WAVE),
            device.dispatch(code["bump"], args=[out], **ONE),
        ]
        assert not hazards or not any(map(kinds, runs))
        np.testing.assert_array_equal(device.read(copied), LANES + turn)
        assert device.read(out) == [100 + 2 * turn]


@checked_or_not
@pytest.mark.parametrize("options", [(), ("-mllvm", "-amdgpu-kernarg-preload-count=4")])
def test_a_repeated_dispatch_gets_its_own_arguments(hazards, options):
    kernel = difftest.load(Path(__file__).with_name("kernels.cl"), "gfx942", options=options)["copy"]
    assert bool(kernel.code.descriptor.preload_length) == bool(options)
    device = difftest.Device(hazards=hazards)
    for turn in range(300):  # by then, freed addresses are in use again
        source, out = device.upload(LANES + turn), device.allocate(64, np.uint32)
        run = device.dispatch(kernel, args=[source, out], **WAVE)
        assert not hazards or not kinds(run)
        np.testing.assert_array_equal(device.read(out), LANES + turn)
        device.free(source), device.free(out)


def test_a_repeated_dispatch_is_refused_the_wrong_arguments_and_goes_on_with_the_right_ones(code):
    device = difftest.Device()
    out = device.allocate(1, np.uint64)
    for end, wrong, cause in (3, [out, np.uint32(3)], "given 4 bytes"), (4, [out], "takes 2 arguments"):
        device.dispatch(code["count_up"], args=[out, np.uint64(end)], **ONE)
        with pytest.raises(difftest.BadInputError, match=cause):
            device.dispatch(code["count_up"], args=wrong, **ONE)
    assert device.read(out) == [18]


def test_a_repeated_dispatch_has_only_its_own_over_reads(code):
    device = difftest.Device(allow=["over-read"])
    short, whole, out = device.upload(LANES[:60]), device.upload(LANES), device.allocate(64, np.uint32)
    runs = [device.dispatch(code["copy"], args=[source, out], **WAVE) for source in (short, whole) * 2]
    assert [[each.dispatch for each in run.over_reads] for run in runs] == [[0], [], [2], []]


def test_the_flags_of_a_repeated_dispatch_are_its_own(code):
    device = difftest.Device(hazards=True)
    flags = device.allocate(2, np.uint32)
    for number in range(4):
        device.write(flags, [0, 0])
        run = device.dispatch(code["relay"], args=[flags, np.uint32(1)], workgroups=2, workgroup_size=1)
        assert {dispatch for dispatch, _ in run.hazards.flag_accesses} == {number}


@pytest.mark.parametrize("workgroups", [2, 800])
def test_a_race_shows_after_repeats_that_had_none(code, workgroups):
    device, indices = difftest.Device(hazards=True), np.arange(64 * workgroups, dtype=np.uint32)
    places, values = device.upload(indices[::-1]), device.upload(indices)
    outs = [device.allocate(len(indices), np.uint32)] * 4 + [values]
    grid = {"workgroups": workgroups, "workgroup_size": 64}
    runs = [device.dispatch(code["gather"], args=[places, values, out], **grid) for out in outs * 2]
    assert [set(kinds(run)) for run in runs] == [set(), set(), set(), set(), {"race"}] * 2


def test_a_repeated_dispatch_has_only_its_own_findings(code):
    device = difftest.Device(hazards=True)
    written, blank, out = device.upload(LANES), device.allocate(64, np.uint32), device.allocate(64, np.uint32)
    runs = [device.dispatch(code["copy"], args=[source, out], **WAVE) for source in (written, blank) * 3]
    assert list(map(kinds, runs)) == [[], ["uninitialized"]] * 3


def test_a_large_buffer_is_unwritten_though_the_last_of_its_size_was_written(code):
    device = machine.Device(Settings(checks=CHECKS))
    template = code["copy"].workload(args=[LANES, LANES], **WAVE).dispatches[0]
    lanes, out = (device.allocate(name, Buffer(LANES.copy())) for name in ("lanes", "out"))

    def copy(*regions):
        return kinds(device.dispatch(replace(template, args=[*map(device.pointer_to, regions)])))

    for _ in range(3):
        workspace = device.allocate("workspace", Buffer(np.zeros(2 << 20, np.uint32), unwritten=True))
        assert copy(workspace, out) == ["uninitialized"]
        device.write(workspace, np.zeros(4096, np.uint8))
        assert copy(workspace, lanes) == []
        device.free(workspace, remember=False)
        gc.collect()


@pytest.mark.parametrize("how", ["copy", "forget"])
def test_the_host_can_make_bytes_unwritten_again(code, how):
    device = difftest.Device(hazards=True)
    source, blank, out = (device.allocate(size, np.uint32) for size in (2048, 64, 64))
    device.write(source, np.arange(1024))  # a whole page, but not the whole buffer
    assert kinds(device.dispatch(code["copy"], args=[source, out], **WAVE)) == []
    if how == "copy":
        device._device.copy(source.address + 8, blank.address, 4)
    else:
        device._device.forget(source, np.arange(source.size) // 4 == 2)
    [finding] = device.dispatch(code["copy"], args=[source, out], **WAVE).hazards.findings
    assert (finding.kind, finding.lanes) == ("uninitialized", (2,))


def test_a_host_write_initialises_just_its_bytes(code):
    device = difftest.Device(hazards=True)
    source, out = device.allocate(64, np.uint32), device.allocate(64, np.uint32)
    device.write(source, LANES[:60])
    [finding] = device.dispatch(code["copy"], args=[source, out], **WAVE).hazards.findings
    assert (finding.kind, finding.lanes) == ("uninitialized", (60, 61, 62, 63))
    device.write(source, LANES[60:], start=60)
    assert kinds(device.dispatch(code["copy"], args=[source, out], **WAVE)) == []
    np.testing.assert_array_equal(device.read(out), LANES)


def test_a_race_is_found_in_each_dispatch_that_has_it(code):
    device = difftest.Device(hazards=True)
    out = device.allocate(1, np.uint32, "out")
    runs = [device.dispatch(code["bump"], args=[out], workgroups=count, workgroup_size=1) for count in (1, 2, 1, 2)]
    assert [{each.dispatch for each in run.hazards.findings} for run in runs] == [set(), {1}, set(), {3}]
    assert any("out [0x0, 0x4)" in each.message for each in runs[3].hazards.findings)


@checked_or_not
def test_a_freed_buffer_faults_and_the_device_goes_on(code, hazards):
    device = difftest.Device(hazards=hazards)
    gone, kept = device.upload(LANES, "gone"), device.upload(LANES)
    device.free(gone)
    for _ in range(100):
        device.free(device.upload(LANES))
    with pytest.raises(difftest.KernelFaultError, match=r"\(freed gone\)\+0x0"):
        device.dispatch(code["increment"], args=[gone], **WAVE)
    workload = device.workload(code["increment"], args=[gone], **WAVE)
    assert difftest.run(workload).verdict == "fault"
    device.dispatch(code["increment"], args=[kept], **WAVE)
    np.testing.assert_array_equal(device.read(kept), LANES + 1)


def test_the_lanes_that_a_faulting_store_wrote_count_as_written(code):
    device = difftest.Device(hazards=True)
    short, out = device.allocate(32, np.uint32), device.allocate(32, np.uint32)
    with pytest.raises(difftest.KernelFaultError):
        device.dispatch(code["copy"], args=[device.upload(LANES), short], **WAVE)
    assert kinds(device.dispatch(code["copy"], args=[short, out], workgroups=1, workgroup_size=32)) == []
    np.testing.assert_array_equal(device.read(out), LANES[:32])


def test_a_limit_is_for_each_dispatch(code):
    device = difftest.Device(max_instructions=1000)
    out = device.allocate(1, np.uint64)
    with pytest.raises(difftest.KernelFaultError, match="limit of instructions"):
        device.dispatch(code["count_up"], args=[out, np.uint64(10**9)], **ONE)
    for _ in range(100):
        device.dispatch(code["count_up"], args=[out, np.uint64(3)], **ONE)
    assert device.read(out) == [5]


def test_bad_requests_name_their_cause(code):
    device, other = difftest.Device(), difftest.Device()
    own, foreign, gone = device.upload(LANES, "own"), other.upload(LANES), device.upload(LANES)
    device.free(gone)
    for cause, request in [
        ("another device", lambda: device.dispatch(code["increment"], args=[foreign], **WAVE)),
        ("has been freed", lambda: device.read(gone)),
        ("has been freed", lambda: device.free(gone)),
        ("do not fit", lambda: device.write(own, LANES, start=1)),
        ("do not fit", lambda: device.write(own, [1], start=-1)),
        ("already a buffer own", lambda: device.upload(LANES, "own")),
        ("cannot name a buffer", lambda: device.upload(LANES, "code 0")),
        ("straddle", lambda: difftest.Device(straddle=True)),
        ("no dtype", lambda: device.allocate(1, object)),
        ("pass a buffer", lambda: device.dispatch(code["increment"], args=[LANES], **WAVE)),
        ("takes 1 arg", lambda: device.dispatch(code["increment"], **WAVE)),
    ]:
        with pytest.raises(difftest.BadInputError, match=cause):
            request()
    np.testing.assert_array_equal(device.read(own), LANES)


@checked_or_not
@pytest.mark.parametrize(
    "values", [np.float16(3), np.zeros((0, 2)), np.eye(3, dtype=">i2")[:, :2].T, np.array([True, False])]
)
def test_any_array_of_numbers_comes_back(values, hazards):
    device = difftest.Device(hazards=hazards)
    buffer = device.upload(values)
    assert device.read(buffer).shape == values.shape and (device.read(buffer) == values).all()
    device.free(buffer)


def test_a_late_dispatch_has_a_trace_like_a_first(code, tmp_path):
    device = difftest.Device()
    values = device.upload(LANES)
    device.dispatch(code["increment"], args=[values], **WAVE)
    workload = device.workload(code["increment"], args=[values], **WAVE)
    run = device.dispatch(code["increment"], args=[values], trace=tmp_path / "trace.arrow", **WAVE)
    assert run.trace.to_arrow().num_rows == run.instructions
    assert difftest.bisect(workload, run.trace).verdict == "agree"


@pytest.mark.parametrize("offset", [4, 8])
def test_a_workload_holds_all_that_pointers_reach_and_no_more(code, offset, tmp_path):
    device, following = difftest.Device(), 0
    device.upload(LANES, "unrelated")
    for value in range(5):  # each node lies in the middle of its buffer
        node = np.frombuffer(bytes(offset) + np.uint64([following, 10**value]).tobytes(), np.uint8)
        following = device.upload(node, f"node{value}").address + offset
    args = [np.uint64(following), device.allocate(1, np.uint64, "out")]
    workload = device.workload(code["sum_list"], args=args, **ONE)
    assert set(workload.buffers) == {"out", *(f"node{value}" for value in range(5))}
    assert [name for name, buffer in workload.buffers.items() if buffer.unwritten] == ["out"]
    difftest.expect(workload, "out", np.uint64([11111]))
    difftest.assert_agrees(difftest.run(difftest.save_workload(workload, tmp_path), hazards=True))
    moved = {name: replace(buffer.copy(), address=None) for name, buffer in workload.buffers.items()}
    difftest.assert_agrees(difftest.run(replace(workload, buffers=moved)))
    assert device.read(args[1]) != [11111]


def test_a_workload_holds_module_variables_as_they_are(code, tmp_path):
    device = difftest.Device()
    out, wide = device.allocate(1, np.uint32, "out"), device.allocate(64, np.uint32, "out64")
    for _ in range(3):
        device.dispatch(code["bump"], args=[out], **ONE)
    device.dispatch(code["remember"], args=[device.upload(LANES)], **ONE)
    for kernel, buffer, expected in ("bump", out, np.uint32([108])), ("recall", wide, LANES):
        workload = device.workload(code[kernel], args=[buffer], workgroups=1, workgroup_size=len(expected))
        difftest.expect(workload, buffer.name, expected)
        difftest.assert_agrees(difftest.run(difftest.save_workload(workload, tmp_path / kernel)))


@pytest.mark.parametrize(
    ("kernel", "cause"), [("aim", "that the loader sets"), ("address_of_total", "into a code object")]
)
def test_what_a_workload_cannot_hold_is_refused(code, kernel, cause):
    device = difftest.Device()
    out = device.allocate(1, np.uint64)
    device.dispatch(code[kernel], args=[out], **ONE)
    with pytest.raises(difftest.UnsupportedError, match=cause):
        device.workload(code["increment"], args=[out], **ONE)


def test_small_workloads_keep_their_names_and_addresses(code):
    """Stored traces hold these."""
    workload = code["increment"].workload(args=[LANES.copy()], **WAVE)
    workload.dispatches *= 2
    names = ["arg0", "code 0", "arguments 0", "packet 0", "arguments 1", "packet 1"]
    expected = [(name, 0x7F00_0010_0000 + (index << 34)) for index, name in enumerate(names)]
    assert [(region.name, region.address) for region in AddressSpace(workload, ()).regions] == expected


def test_dispatches_may_have_their_arguments_at_one_address(code):
    first, second = (code["copy"].workload(args=[LANES.copy(), LANES * 0], **WAVE) for _ in range(2))
    first.buffers["arg2"] = Buffer(LANES * 0)
    dispatch = first.dispatches[0]
    first.dispatches.append(replace(dispatch, args=[dispatch.args[1], replace(dispatch.args[1], buffer="arg2")]))
    pinned = [Region(f"arguments {number}", 0x1000, 16) for number in range(2)]
    assert difftest.bisect(first, record(first, regions=pinned)[0]).verdict == "agree"
    assert execute(first, regions=pinned).findings == ()
    np.testing.assert_array_equal(first.buffers["arg2"].data, LANES)
    with pytest.raises(difftest.BadInputError, match="arg0 and arguments 0 overlap"):
        AddressSpace(second, [Region("arg0", 0xFF0, 256), *pinned])


@checked_or_not
def test_a_workload_has_more_dispatches_than_there_are_wide_places(code, hazards):
    values = LANES.copy()
    workload = code["increment"].workload(args=[values], **WAVE)
    workload.dispatches *= 4000
    run = execute(workload, Settings(checks=CHECKS * hazards))
    assert run.findings == () and not (hazards and kinds(run))
    np.testing.assert_array_equal(values, LANES + 4000)


@checked_or_not
def test_an_old_device_holds_no_more_than_a_young_one(code, hazards):
    device, addresses = difftest.Device(hazards=hazards), set()

    def held_after(turns):
        for _ in range(turns):
            values = device.upload(LANES)
            device.dispatch(code["increment"], args=[values], **WAVE)
            device.free(values)
            addresses.add(values.address)
        gc.collect()
        return len(addresses), tracemalloc.get_traced_memory()[0]

    held_after(10)
    tracemalloc.start()
    try:
        places, sizes = zip(*(held_after(600) for _ in range(3)), strict=True)
    finally:
        tracemalloc.stop()
    # A leak shows in every stretch. What replaces something from before the tracing looks like one, but only once.
    assert len(set(places)) == 1 and min(np.diff(sizes)) < 600 * 32


def test_many_buffers_are_found_in_few_steps(code):
    device, generator = machine.Device(), random.Random(0)
    live = [device.allocate(f"b{index}", Buffer(np.uint32([index]))) for index in range(10_000)]
    generator.shuffle(live)
    for _ in range(3000):
        device.free(live.pop())
    live += [device.allocate(f"b{index}", Buffer(np.uint32([index]))) for index in range(10_000, 13_000)]

    def depth(node):
        return node and 1 + max(depth(Extent.at(node).lower), depth(Extent.at(node).higher))

    assert depth(device.space.tree.root) < 4 * math.log2(len(live))
    template = code["increment"].workload(args=[LANES], **ONE).dispatches[0]
    for region in generator.sample(live, 200):
        assert device.dispatch(replace(template, args=[device.pointer_to(region)])).findings == ()
        assert device.read(region) == [int(region.name[1:]) + 1]
