"""Pairs of instructions that lie too close together, along the paths that waves took. `spacing` has the rules."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from difftest.hazards.causes import Symptom, joined
from difftest.hazards.checkers import Checker
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import SITE_BITS, Shadow
from difftest.hazards.sites import Edge, SiteTable
from difftest.hazards.spacing.cures import by_cure, common_cure
from difftest.hazards.spacing.operation import NAMED
from difftest.hazards.spacing.paths import ClosePair, Paths
from difftest.hazards.spacing.rdna import IGNORED_BY_TENSILE
from difftest.hazards.spacing.rulebook import rulebook_of
from difftest.jit.control import when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.values import U32, U64
from difftest.machine.outcome import Finding, Hazards

_KNOWN_EDGES = 1024
_MOST_CLEAR_PATHS = 16
# The launches of a kernel mostly take the same paths.
_PAIRS = WeakKeyDictionary[SiteTable, Callable[[frozenset[Edge]], list[ClosePair]]]()


class _LatestBlock(Layout):
    site = Field(U32)


class _KnownEdges(Layout):
    keys = Array(U64, _KNOWN_EDGES)


class WaitStates(Checker):
    """Its hits are no problems, but the ways from block to block that waves took."""

    wave_state, launch_state = _LatestBlock, _KnownEdges

    @staticmethod
    def started(shadow: Shadow) -> None:
        _LatestBlock(shadow.state).site = 0

    @staticmethod
    def entered(shadow: Shadow, site: U32) -> None:
        latest = _LatestBlock(shadow.state)
        key = latest.site.to(U64) << SITE_BITS | site.to(U64)
        place = _KnownEdges(shadow.launch_state).keys + ((site + latest.site * 31) & _KNOWN_EDGES - 1) * 8
        with when(place.load(U64) != key, likely=False):
            place.store(key)
            report(shadow, site=site, other_site=latest.site)
        latest.site = site

    def conclude(self, hazards: Hazards) -> Hazards:
        waived, pairs = rulebook_of(self.launch.dispatch.kernel).waived, self._close_pairs()
        ways_in = {hit.site: hit for hit in reversed(self.hits)} if pairs else {}
        found = (self._cause(ways_in[group[0].block], group) for group in by_cure(pairs))
        notes = (
            f"Tensile's kernels for {self.target.name} never wait for {what}, so that is not checked in them."
            for source, what in IGNORED_BY_TENSILE.items()
            if source in waived
        )
        return replace(hazards, findings=(*hazards.findings, *found), omitted=(*hazards.omitted, *notes))

    def _close_pairs(self) -> list[ClosePair]:
        table, edges = self.watched.table, frozenset((hit.other_site, hit.site) for hit in self.hits)
        if edges in table.clear_paths:
            return []
        if table not in _PAIRS:
            kernel, sites = self.launch.dispatch.kernel, table.sites
            _PAIRS[table] = lru_cache(maxsize=64)(lambda edges: Paths(kernel, sites, edges).close_pairs())
        pairs = _PAIRS[table](edges)
        if not pairs and len(table.clear_paths) < _MOST_CLEAR_PATHS:
            table.clear_paths.add(edges)
        return pairs

    def _cause(self, hit: Any, group: list[ClosePair]) -> Finding:
        cure, needs_xnack = common_cure(group, self.target), group[0].rule.needs_xnack
        cure += "; if XNACK is never on, give `--allow xnack`" * needs_xnack
        finding = joined([Symptom(self._too_close(hit, pair), hit) for pair in group])
        return replace(finding, cure=cure, needs_xnack=needs_xnack)

    def _too_close(self, hit: Any, pair: ClosePair) -> Finding:
        _, first, second, shared, rule, lack = pair
        message = f"`{self.text(second)}` {lack.needed}"
        if rule.gap.starts_at:
            message = f"`{self.text(second)}` needs {lack.needed} after {self.quoted(first)}"
        if shared := shared & NAMED:
            message += f", for {self.register((shared & -shared).bit_length() - 1)}"
        if lack.present is not None:
            message += f", and has {lack.present}"
        if rule.when:
            message += f", {rule.when}"
        return self.finding(hit, rule.kind, message, lack.cure, (first, second))
