"""Stores, addresses and branches that depend on a value that was never written. The twin shows which do."""

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from difftest.hazards.causes import Symptom, by_key, in_place, joined
from difftest.hazards.checkers import Checker
from difftest.hazards.footprint import footprint_of
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import Shadow
from difftest.hazards.native.twin import CAUSE_BITS, REGISTER_BITS, Dependent, Effect, Exposure
from difftest.machine.outcome import Finding, Hazards, Use

_DEPENDENTS = {
    Dependent.ADDRESS: "the address, or which lanes take part,",
    Dependent.DATA: "the stored data",
    Dependent.CONTROL: "which way the wave goes",
}
_ORIGINS = {
    Exposure.READ_REGISTER: ("{register}, which was never written when {source} read it", "set {register} first"),
    Exposure.WROTE_PART: (
        "the part of {register} that {source} left unwritten",
        "write all of {register}, under an EXEC that has every lane that reads it",
    ),
    Exposure.READ_MEMORY: (
        "memory that held no written value when {source} read it",
        "write that memory first, or mask what is read from it",
    ),
}


def _origin(hit: Any) -> tuple[Exposure, int]:
    exposure, register = divmod(hit.value % (1 << REGISTER_BITS + CAUSE_BITS), 1 << REGISTER_BITS)
    return Exposure(exposure), register


class Uninitialized(Checker):
    @staticmethod
    def differed(shadow: Shadow, effect: Effect) -> None:
        dependent, origin, lanes, address = effect
        site = origin >> REGISTER_BITS + CAUSE_BITS
        report(shadow, dependent, other_site=site, value=origin, lanes=lanes, address=address)

    @cached_property
    def _of_addresses(self) -> dict[tuple[int, int], Any]:
        return {(hit.site, hit.other_site): hit for hit in self.hits if hit.problem == Dependent.ADDRESS}

    def describe(self, hit: Any) -> Finding:
        hit = self._of_addresses.get((hit.site, hit.other_site), hit)  # a store to another place also stores other data
        exposure, register = _origin(hit)
        source = (
            f"`{self.text(self.sites[hit.site])}`"
            if hit.other_site == hit.site
            else self.quoted(self.sites[hit.other_site])
        )
        origin, cure = (each.format(register=self.register(register), source=source) for each in _ORIGINS[exposure])
        message, addresses = f"{_DEPENDENTS[hit.problem]} depends on {origin}", (hit.address,)
        return self.finding(hit, "uninitialized", message, cure, addresses=addresses * (hit.problem == Dependent.DATA))

    def unwritten_uses(self) -> tuple[set[int], Use]:
        """A value that has been through LDS or scratch is traced back only that far, so any load may have made it."""
        loads = [self.sites[hit.other_site] for hit in self.hits if _origin(hit)[0] == Exposure.READ_MEMORY]
        is_traced = all(footprint_of(each.code, each.context).facts.space == "global" for each in loads)
        return {each.pc for each in loads}, "unused" if is_traced else "unknown"

    def conclude(self, hazards: Hazards) -> Hazards:
        """A load that races may have run before the store here, and then what it read says nothing more."""
        racing = {pc for each in hazards.findings if each.other_wave is not None for pc in each.pcs}
        kept = [each for each in hazards.findings if each.kind != "uninitialized" or each.other_pc not in racing]
        own = {each.identity: Symptom(each, None) for each in kept if each.kind == "uninitialized"}
        groups = by_key(own.values(), lambda each: (each.finding.other_pc, each.finding.cure))
        return replace(hazards, findings=in_place(kept, ((group, joined(group)) for group in groups)))
