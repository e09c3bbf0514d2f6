"""The verdict for programs."""

import msgspec

from difftest.report.record import Report
from difftest.wording import encodable


def render_json(verdict: Report) -> str:
    return indented(msgspec.structs.replace(verdict, output_map=msgspec.UNSET))


def indented(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(encodable(msgspec.to_builtins(value)))).decode() + "\n"
