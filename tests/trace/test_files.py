import random
from pathlib import Path

import msgspec
import pyarrow as pa
import pytest

from difftest import compare
from difftest.errors import BadInputError, DifftestError, UnsupportedError
from difftest.files import protect_inputs, replacing
from difftest.trace.reader import Trace
from difftest.trace.schema import SCHEMA
from difftest.trace.writer import TraceWriter, schema_with
from tests.analysis.toy import Toy, as_trace


def write_table(path, table):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


@pytest.mark.parametrize(("name", "magic"), [("t.arrow", b"ARRO"), ("t.PARQUET", b"PAR1")])
def test_a_trace_is_read_back_whatever_its_name(tmp_path, name, magic):
    toy = Toy()
    assert toy.save(tmp_path / name).read_bytes()[:4] == magic
    trace = Trace.open((tmp_path / name).rename(tmp_path / "renamed"))
    assert trace.header == toy.header
    assert trace.to_arrow().equals(toy.trace().to_arrow())
    assert compare(trace, toy.trace()).verdict == "agree"


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    toy, path = Toy(), tmp_path / "t.arrow"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), TraceWriter(path, toy.header) as writer:
        writer.write(toy.trace().batch(0))
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("t.arrow", "earlier")]


def test_an_output_cannot_be_a_folder_an_input_or_another_output(tmp_path):
    with pytest.raises(BadInputError, match="not a regular file"), replacing(tmp_path):
        pass
    (tmp_path / "link").symlink_to(tmp_path / "input")
    with pytest.raises(BadInputError, match="also an input"):
        protect_inputs([tmp_path / "link"], [tmp_path / "input"])
    with pytest.raises(BadInputError, match="also another output"):
        protect_inputs([Path("a"), None, Path("./a")], [])


def test_a_newer_format_is_refused_by_name(tmp_path):
    table = SCHEMA.empty_table().replace_schema_metadata({"difftest": '{"format": 2, "dispatches": "changed"}'})
    with pytest.raises(UnsupportedError, match="format 2"):
        Trace.open(write_table(tmp_path / "t", table))


def test_missing_columns_are_null_and_other_widths_are_cast(tmp_path):
    toy = Toy()
    table = pa.table({"pc": [4096, 4100]}).replace_schema_metadata(schema_with(toy.header).metadata)
    read = Trace.open(write_table(tmp_path / "t", table)).to_arrow()
    assert (read["pc"].type, read["writes"].null_count) == (pa.uint64(), 2)


def test_foreign_and_damaged_files_are_named(tmp_path):
    whole = Toy().save(tmp_path / "whole").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-100])
    (tmp_path / "text").write_text("hello")
    write_table(tmp_path / "foreign", pa.table({"a": [1]}))
    causes = {"cut": "damaged or incomplete", "text": "neither an Arrow", "foreign": "no key", "none": "No such file"}
    for name, cause in causes.items():
        with pytest.raises(BadInputError, match=f"{name}.*{cause}"):
            Trace.open(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step": 4}, "two rows for step 4"),
        ({"dispatch": 3}, "which its header lacks"),
        ({"writes": [{"register": "v3", "lanes": 1, "values": [1, 2, 3]}]}, "3 values of v3"),
        ({"memory": [{"space": "lds", "store": True, "size": 4, "addresses": [0], "data": b"1"}]}, "1 bytes of data"),
    ],
)
def test_malformed_rows_are_named(change, cause):
    toy = Toy()
    rows = [*toy.rows[:5], toy.rows[5] | change, *toy.rows[6:]]
    with pytest.raises(BadInputError, match=cause):
        compare(toy.trace(), as_trace(toy.header, rows))


@pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
def test_random_damage_ends_in_a_verdict_or_a_clear_error(tmp_path, name):
    toy, generator = Toy(workgroups=1, waves=2), random.Random(1)
    whole, endings = toy.save(tmp_path / name).read_bytes(), set()
    for trial in range(150):
        damaged, path = bytearray(whole), tmp_path / str(trial)
        for _ in range(3):
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            verdict = compare(*generator.sample([toy.trace(), Trace.open(path)], 2))
            endings.add(msgspec.json.decode(msgspec.json.encode(verdict))["verdict"])
        except DifftestError:
            endings.add("refused")
    assert "refused" in endings
    assert len(endings) > 1
