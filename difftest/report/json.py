"""The verdict for programs, and its schema. `python -m difftest.report.json` prints docs/verdict.schema.json."""

import sys

import msgspec

from difftest.analysis.verdict import Verdict


def render_json(verdict: Verdict) -> str:
    return _formatted(msgspec.structs.replace(verdict, output_map=msgspec.UNSET))


def render_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "difftest verdict"}
    schema = msgspec.json.schema(Verdict)
    del schema["$defs"]["OutputMap"], schema["$defs"]["Verdict"]["properties"]["output_map"]
    return _formatted(dialect | schema)


def _formatted(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


if __name__ == "__main__":
    sys.stdout.write(render_schema())
