"""Differences from another machine in which difftest may be the one that is wrong, as nobody measured the rule."""

import re

import numpy as np

from difftest.analysis.observations import Site
from difftest.analysis.remarks import Inexact, Remark
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import MEASURED_TARGETS
from difftest.workload.dtypes import DTYPES

_WORD = re.compile("0x[0-9a-f]{8}")
_F64_NAN_TOP = 0x7FF0_0000


def unmeasured(site: Site, target: str) -> list[Remark]:
    facts = facts_of(site.instruction)
    if site.kind != "value" or site.changed or not facts.is_alu:
        return []
    if facts.accuracy.measured_on and target not in facts.accuracy.measured_on:
        return [Inexact("unmeasured", target=target)]
    if facts.obeys_float_mode and target not in MEASURED_TARGETS and _only_nans_differ(site, facts.result):
        return [Inexact("unmeasured-nan", target=target)]
    return []


def _only_nans_differ(site: Site, result: str | None) -> bool:
    pairs = [difference.values for difference in site.differences]
    if result not in ("f16", "bf16", "f32", "f64") or not pairs or not all(map(_WORD.fullmatch, sum(pairs, ()))):
        return False
    ours, theirs = (np.array([int(value, 16) for value in side], np.uint32) for side in zip(*pairs, strict=True))
    if result == "f64":  # the words are apart, and only the high one tells
        return bool((ours & theirs & _F64_NAN_TOP == _F64_NAN_TOP).any())
    bits, dtype = f"u{DTYPES[result].itemsize}", DTYPES[result]
    are_nans = np.isnan(ours.view(dtype)) & np.isnan(theirs.view(dtype))
    return bool((are_nans | (ours.view(bits) == theirs.view(bits))).all())
