"""The verdict for programs."""

import msgspec

from difftest.report.record import Report


def render_json(verdict: Report) -> str:
    return indented(msgspec.structs.replace(verdict, output_map=msgspec.UNSET))


def indented(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"
