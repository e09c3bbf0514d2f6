"""Prints docs/verdict.schema.json: `python -m tools.verdict_schema`."""

import msgspec

from difftest import Verdict
from difftest.report.json import indented


def render_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "difftest verdict"}
    schema = msgspec.json.schema(Verdict)
    del schema["$defs"]["OutputMap"], schema["$defs"]["Verdict"]["properties"]["output_map"]
    return indented(dialect | schema)


if __name__ == "__main__":
    print(render_schema(), end="")
