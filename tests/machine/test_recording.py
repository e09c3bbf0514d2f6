import numpy as np
import pytest

import difftest
from tests.semantics.bench import assemble

BODY = """
s_load_dwordx2 s[4:5], s[0:1], 0
v_lshlrev_b32 v1, 2, v0
s_mov_b64 exec, 6
v_add_co_u32 v2, vcc, -2, v0
global_store_dword v1, v2, s[4:5]
s_barrier
"""


def rows_of(kernel, workgroups=1, workgroup_size=64, **launch):
    run = kernel.launch(workgroups=workgroups, workgroup_size=workgroup_size, trace=True, **launch)
    table = run.trace.to_arrow()
    table.validate(full=True)
    return run, table.to_pylist()


def test_a_row_holds_what_its_instruction_did():
    run, rows = rows_of(assemble("gfx90a", BODY), args=[np.zeros(4, np.uint32)])
    start = next(region.address for region in run.trace.header.regions if region.name == "arg0")
    assert [row["step"] for row in rows] == list(range(run.instructions)) == list(range(7))
    assert [row["end"] for row in rows] == [None] * 6 + ["finished"]
    assert [row["epoch"] for row in rows] == [0] * 6 + [1]
    assert {each["register"]: each["values"] for each in rows[0]["state"]}["v0"] == list(range(64))
    add, store = rows[3], rows[4]
    assert (add["instruction"], add["exec"], add["reads"]) == ("v_add_co_u32_e32 v2, vcc, -2, v0", 6, ["v0"])
    written = {each["register"]: (each["lanes"], each["values"][:3]) for each in add["writes"]}
    assert written == {"vcc_lo": (0, [4]), "vcc_hi": (0, [0]), "v2": (6, [0, 2**32 - 1, 0])}
    [access] = store["memory"]
    assert (access["space"], access["store"], access["size"], access["lanes"]) == ("global", True, 4, 6)
    assert access["addresses"] == [0, start + 4, start + 8] + [0] * 61
    assert access["data"] == bytes(4) + b"\xff" * 4 + bytes(4 * 62)


def test_filters_keep_exactly_the_chosen_rows_and_the_state_before_them():
    kernel = assemble("gfx90a", BODY)
    launch = {"workgroups": (2, 3), "workgroup_size": 128, "args": [np.zeros(128, np.uint32)]}
    _, everything = rows_of(kernel, **launch)
    pc = everything[3]["pc"]
    _, rows = rows_of(kernel, filter=difftest.Filter(((1, 2, 0),), (1,), ((pc, pc + 4),)), **launch)
    chosen = [row for row in everything if (row["workgroup_x"], row["workgroup_y"], row["wave"]) == (1, 2, 1)][3:5]
    assert [row | {"state": None} for row in rows] == chosen
    assert {each["register"]: each["values"] for each in rows[0]["state"]}["v1"] == list(range(256, 512, 4))


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_a_long_trace_is_written_in_batches(kernels, tmp_path, suffix):
    out, path = np.zeros(1, np.uint64), tmp_path / f"long.{suffix}"
    run = kernels("gfx90a")["count_up"].launch(
        workgroups=1, workgroup_size=1, args=[out, np.uint64(20_000)], trace=path
    )
    assert len(list(run.trace.batches())) > 1
    np.testing.assert_array_equal(run.trace.to_arrow()["step"], np.arange(run.instructions))
    assert int(out[0]) == sum(i * pow(3, 19_999 - i, 2**64) for i in range(20_000)) % 2**64
