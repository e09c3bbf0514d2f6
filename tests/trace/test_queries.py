"""The queries of docs/traces.md, against answers that follow from the kernel's source."""

import re
from pathlib import Path

import duckdb

import difftest

ROOT = Path(__file__).resolve().parents[2]


def test_duckdb_answers_the_documented_queries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    difftest.run(ROOT / "corpus/gemm/gemm.toml", trace="gemm.parquet")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/traces.md").read_text(), re.S)
    mix, values, writers, traffic = (duckdb.sql(query).fetchall() for query in queries)
    rows = difftest.Trace.open("gemm.parquet").to_arrow().to_pylist()
    assert mix[0][1] == sum(row["instruction"].split()[0] == mix[0][0] for row in rows)
    wave = [row for row in rows if (row["workgroup_x"], row["workgroup_y"], row["wave"]) == (0, 0, 0)]
    written = [f"{each['values'][5]:08x}" for row in wave for each in row["writes"] if each["register"] == "v1"]
    assert [value for _, _, value in values] == written != []
    # Byte 288 is chunk 4 of row 4 of a's tile, which the swizzle gives to work-item 32, once in each of three passes.
    assert [(epoch, wave, lane) for epoch, wave, _, lane, _ in writers] == [(0, 0, 32), (2, 0, 32), (4, 0, 32)]
    assert ("global", True, 64 * 64 * 4) in traffic
