"""Captures that do not say where their buffers lay, of a kernel that finds them through an array of pointers."""

import msgspec
import pyarrow as pa
import pytest

from difftest import bisect, load_workload, run
from difftest.machine.execution import execute
from difftest.machine.intervention import Intervention
from difftest.trace.reader import Trace
from tests.analysis.subjects import record
from tests.analysis.test_captured_atomics import blame_of, captured, spoiling
from tests.analysis.test_captures import elsewhere, place_of

INDICES = {"scalar": "get_group_id(0)", "vector": "(get_group_id(0) ^ item & 1)"}


def batched(folder, index):
    (folder / "batched.cl").write_text(
        f"""kernel void batched(global uint *global const *batches, global uint *out) {{
          uint item = get_local_id(0);
          out[get_global_id(0)] = batches[{INDICES[index]}][item] * 77;
        }}"""
    )
    buffers = "".join(
        f'{name} = {{ dtype = "u32", shape = 128, fill = "random", seed = {ord(name)} }}\n' for name in "abcd"
    )
    (folder / "batched.toml").write_text(
        f'[buffers]\n{buffers}out = {{ dtype = "u32", shape = 512 }}\n'
        'batches = { dtype = "u64", shape = 4, pointers = { 0 = "a", 8 = "b", 16 = "c", 24 = "d" } }\n[[dispatch]]\n'
        'code = "batched.cl"\ntarget = "gfx942"\nworkgroups = 4\nworkgroup_size = 128\nargs = ["batches", "out"]'
    )
    return load_workload(folder / "batched.toml")


def scattered(workload):
    return [
        msgspec.structs.replace(each, address=each.address + 0x3100 * nth)
        for nth, each in enumerate(elsewhere(workload))
    ]


def without_regions(trace, *nulled):
    table, header = trace.to_arrow(), msgspec.structs.replace(trace.header, regions=())
    for name in nulled:
        field = table.schema.field(name)
        table = table.set_column(table.schema.get_field_index(name), field, pa.nulls(len(table), field.type))
    return Trace.from_batches(header, table.to_batches())


@pytest.mark.parametrize("form", ["trace", "debugger"])
@pytest.mark.parametrize("index", INDICES)
def test_addresses_are_learnt_from_an_array_of_pointers(index, form, tmp_path):
    workload = batched(tmp_path, index)

    def verdict_with(*errors):
        trace, _ = record(workload, regions=scattered(workload), interventions=errors)
        return bisect(workload, without_regions(trace) if form == "trace" else captured(trace, form, tmp_path, (0, 1)))

    verdict = verdict_with()
    assert verdict.verdict == "agree", verdict.summary
    error, blame = spoiling(record(workload)[0], lambda text: text.startswith("v_mul_lo"))
    assert blame_of(verdict_with(error)) == blame


@pytest.mark.parametrize("kind", ["global_load_dwordx2", "v_and_b32"])
def test_a_wrong_pointer_or_index_in_the_first_wave_is_not_learnt(kind, tmp_path):
    workload = batched(tmp_path, "vector")
    row = next(row for row in record(workload)[0].to_arrow().to_pylist() if row["instruction"].startswith(kind))

    def act(view):
        name, values = next(iter(view.written().items()))
        view.set_register(name, values ^ (4 if "load" in kind else 1))

    trace, _ = record(workload, regions=scattered(workload), interventions=[Intervention(*place_of(row), act)])
    assert blame_of(bisect(workload, captured(trace, "debugger", tmp_path, (0, 1))))[0] == place_of(row)


def test_nothing_is_blamed_for_an_address_that_could_not_be_learnt(tmp_path):
    workload = batched(tmp_path, "vector")
    trace, _ = record(workload, regions=scattered(workload))
    verdict = bisect(workload, without_regions(trace, "state", "writes"))
    assert (verdict.verdict, "`regions`" in verdict.summary) == ("inconclusive", True), verdict.summary


def test_nothing_is_blamed_for_buffers_that_are_one_in_the_capture(tmp_path):
    workload = batched(tmp_path, "vector")
    workload.buffers["b"].data[:] = workload.buffers["a"].data
    theirs = workload.copy()
    theirs.buffers["batches"].pointers = {
        **theirs.buffers["batches"].pointers,
        8: theirs.buffers["batches"].pointers[0],
    }
    verdict = bisect(workload, without_regions(record(theirs, regions=scattered(theirs))[0]))
    assert (verdict.verdict, "`regions`" in verdict.summary) == ("inconclusive", True), verdict.summary


def test_a_fault_at_an_address_that_was_learnt_is_not_proved(tmp_path):
    workload = batched(tmp_path, "scalar")
    rows = record(workload)[0].to_arrow().to_pylist()
    row = [row for row in rows if row["instruction"].startswith("s_load") and place_of(row)[1:3] == ((0, 0, 0), 0)][-1]
    lose_high_half = Intervention(*place_of(row), lambda view: view.set_register(list(view.written())[1], [1]))
    trace, _ = record(workload, regions=scattered(workload), interventions=[lose_high_half])
    assert bisect(workload, captured(trace, "debugger", tmp_path, (0,))).divergence.certainty == "suspected"


def test_an_array_of_pointers_needs_no_fill_to_count_as_written(tmp_path):
    assert run(batched(tmp_path, "vector"), hazards=True).findings == ()


def test_of_two_waves_that_disagree_on_an_address_the_aligned_one_wins(tmp_path):
    workload = batched(tmp_path, "scalar")
    rows = record(workload)[0].to_arrow().to_pylist()
    row = [row for row in rows if row["instruction"].startswith("s_load") and place_of(row)[1:3] == ((0, 0, 0), 0)][-1]
    register = row["writes"][0]["register"]
    error = Intervention(*place_of(row), lambda view: view.set_register(register, view.written()[register] + 4))
    trace, _ = record(workload, regions=scattered(workload), interventions=[error])
    verdict = bisect(workload, captured(trace, "debugger", tmp_path, (0, 1)))
    assert (blame_of(verdict)[0], "learnt" in verdict.notes[0]) == (place_of(row), True)


def three_launches(folder):
    """There is padding after `shift`, and the last three arguments are fetched as four dwords."""
    (folder / "scale.cl").write_text(
        """kernel void scale(global uint *data, uchar shift, global const uint *in, uint a, uint b, uint c) {
          uint item = __builtin_amdgcn_workitem_id_x(), size = ((constant ushort *)__builtin_amdgcn_dispatch_ptr())[2];
          data[item] = (data[item] * a + in[item] * b + c * size) >> shift;
        }"""
    )
    launches = "".join(
        '[[dispatch]]\ncode = "scale.cl"\ntarget = "gfx942"\nworkgroups = 1\nworkgroup_size = 64\n'
        f'args = ["data", {{ u8 = {n} }}, "in", {{ u32 = {n + 3} }}, {{ u32 = 5 }}, {{ u32 = {n + 7} }}]\n'
        for n in range(3)
    )
    buffers = "".join(f'{name} = {{ dtype = "u32", shape = 64, fill = "random" }}\n' for name in ("data", "in"))
    (folder / "scale.toml").write_text(f"[buffers]\n{buffers}{launches}")
    return load_workload(folder / "scale.toml")


def pooled(workload):
    """Arguments follow one another, as do packets."""
    size = workload.dispatches[0].kernel.kernarg_size
    pools = {"arguments": (0x7E00_0000_1000, size + -size % 16), "packet": (0x7E00_0000_8000, 64)}
    regions = []
    for each in elsewhere(workload):
        kind, _, number = each.name.partition(" ")
        start, stride = pools.get(kind, (each.address, 0))
        regions.append(
            msgspec.structs.replace(each, address=start + stride * int(number or 0), size=stride or each.size)
        )
    return regions


@pytest.mark.parametrize("form", ["trace", "debugger"])
def test_arguments_and_packets_may_adjoin(form, tmp_path):
    workload = three_launches(tmp_path)
    expected, finished = workload.buffers["data"].data, workload.copy()
    for n in range(3):
        expected = (expected * (n + 3) + workload.buffers["in"].data * 5 + (n + 7) * 64) >> n
    execute(finished, regions=pooled(workload))
    assert (finished.buffers["data"].data == expected).all()

    def verdict_with(*errors):
        trace, _ = record(workload, regions=pooled(workload), interventions=errors)
        return bisect(workload, captured(trace, form, tmp_path, (0,)))

    verdict = verdict_with()
    assert verdict.verdict == "agree", verdict.summary
    error, blame = spoiling(record(workload)[0], lambda text: text.startswith("v_mul_lo"))
    assert blame_of(verdict_with(error)) == blame


@pytest.mark.parametrize("form", ["trace", "debugger"])
@pytest.mark.parametrize(("offset", "verdict"), [(9, "agree"), (36, "agree"), (8, "diverge"), (35, "diverge")])
def test_only_the_bytes_between_and_after_arguments_may_hold_anything(offset, verdict, form, tmp_path):
    workload = three_launches(tmp_path)
    trace, _ = record(workload)
    address = next(each.address for each in trace.header.regions if each.name == "arguments 1") + offset
    (row,) = [
        row
        for row in trace.to_arrow().to_pylist()
        if any(0 <= address - each["addresses"][0] < each["size"] for each in row["memory"])
    ]

    def litter(view):
        (access,) = view.accesses()
        data = access.data.copy()
        data[0, address - int(access.addresses[0])] ^= 1
        view.note_moved(0, access.lanes, data)
        for name, word in zip(view.written(), data[0].view("u4"), strict=True):
            view.set_register(name, [word])

    littered, _ = record(workload, interventions=[Intervention(*place_of(row), litter)])
    assert bisect(workload, captured(littered, form, tmp_path, (0,))).verdict == verdict
