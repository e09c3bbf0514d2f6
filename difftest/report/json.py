"""The verdict for programs."""

import msgspec

from difftest.analysis.verdict import Verdict


def render_json(verdict: Verdict) -> str:
    return msgspec.json.format(msgspec.json.encode(verdict)).decode() + "\n"
