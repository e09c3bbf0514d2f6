"""The caches that lie between workgroups, and what each instruction does about them.

The source is the memory model in LLVM's AMDGPUUsage, and each ISA manual's table of cache controls.
"""

from collections.abc import Callable, Mapping
from enum import IntFlag, auto
from typing import NamedTuple

from difftest.hazards.footprint import Footprint
from difftest.isa.targets import Target
from difftest.semantics.facts import Action, Pipe

Policy = Mapping[str, int]  # an instruction's modifiers


class Cache(IntFlag):
    """Those that can hold what another workgroup does not see."""

    SCALAR = auto()
    NEAR = auto()  # a compute unit's
    FAR = auto()  # a shader array's or a die's


_NONE, _SCALAR, _NEAR, _FAR = Cache(0), Cache.SCALAR, Cache.NEAR, Cache.FAR
_SHADER_ENGINE, _DEVICE = 1, 2  # scopes


class Hierarchy(NamedTuple):
    passes: Callable[[Policy], Cache]  # the caches that an access with this policy goes no further than
    invalidates: Mapping[Cache, str]  # the instruction that cures each set of stale caches
    load_mark: str  # for the scope of the device
    store_mark: str = ""  # if there is none, every store has that scope
    write_back: str = ""  # if stores can stay in FAR
    scopes_atomics: bool = False
    orders_workgroup: bool = True  # a compute unit performs its waves' accesses in the order in which they were issued


def _unless(is_passed: object, caches: Cache) -> Cache:
    return _NONE if is_passed else caches


def _by_scope(policy: Policy) -> Cache:
    scope = policy.get("scope", 0)
    return _unless(scope >= _SHADER_ENGINE, _NEAR) | _unless(scope >= _DEVICE, _FAR)


def _by_scope_bits(policy: Policy) -> Cache:
    """`sc0` passes a near cache if the waves of a workgroup have several, and otherwise that does not matter."""
    return _unless(policy.get("sc1") or policy.get("glc"), _unless(policy.get("sc0"), _NEAR) | _FAR)


_GL = {_NEAR: "`buffer_gl0_inv`", _FAR: "`buffer_gl1_inv`", _NEAR | _FAR: "`buffer_gl1_inv` and `buffer_gl0_inv`"}
_RDNA4 = Hierarchy(
    _by_scope,
    {_NEAR: "`global_inv scope:SCOPE_SE`"} | dict.fromkeys((_FAR, _NEAR | _FAR), "`global_inv scope:SCOPE_DEV`"),
    "scope:SCOPE_DEV",
    "scope:SCOPE_DEV",
    scopes_atomics=True,
)
_HIERARCHIES = {
    "gcn": Hierarchy(
        lambda policy: _unless(policy.get("glc") or policy.get("scc"), _NEAR), {_NEAR: "`buffer_wbinvl1_vol`"}, "glc"
    ),
    "cdna3": Hierarchy(
        _by_scope_bits,
        {_NEAR: "`buffer_inv sc0`"} | dict.fromkeys((_FAR, _NEAR | _FAR), "`buffer_inv sc1`"),
        "sc1",
        "sc1",
        "buffer_wbl2 sc1",
    ),
    "rdna": Hierarchy(
        lambda policy: _unless(policy.get("glc"), _NEAR) | _unless(policy.get("dlc"), _FAR), _GL, "glc dlc"
    ),
    "rdna3": Hierarchy(lambda policy: _unless(policy.get("glc"), _NEAR | _FAR), _GL, "glc"),
    "rdna4": _RDNA4,
    "cdna5": _RDNA4._replace(write_back="global_wb scope:SCOPE_DEV", orders_workgroup=False),
}


def hierarchy_of(target: Target) -> Hierarchy:
    return _HIERARCHIES[target.caches]


def coherent_load(target: Target) -> Policy:
    hierarchy = hierarchy_of(target)
    return {"scope": _DEVICE} if hierarchy.scopes_atomics else dict.fromkeys(hierarchy.load_mark.split(), 1)


def held_in(footprint: Footprint, target: Target) -> Cache:
    """Where an access to global memory may stop short. One that never does is *coherent*."""
    hierarchy, facts, policy = hierarchy_of(target), footprint.facts, footprint.instruction.modifiers
    if facts.is_atomic:
        return hierarchy.passes(policy) if hierarchy.scopes_atomics else _NONE
    if facts.action is Action.STORE and not hierarchy.store_mark and policy.get("glc"):
        return _NONE
    held = hierarchy.passes(policy)
    return held ^ _NEAR | _SCALAR if facts.pipe is Pipe.SMEM and _NEAR in held else held


def _acted_on(footprint: Footprint, target: Target) -> Cache:
    cache, passes = footprint.facts.cache, hierarchy_of(target).passes
    if cache == "scoped":
        return passes({}) & ~passes(footprint.instruction.modifiers)
    return Cache[cache.upper()] if cache else _NONE


def invalidated(footprint: Footprint, target: Target) -> Cache:
    return _acted_on(footprint, target) if footprint.facts.action is Action.INVALIDATE else _NONE


def written_back(footprint: Footprint, target: Target) -> Cache:
    writes_back = footprint.facts.action is Action.WRITE_BACK or footprint.facts.also_writes_back
    dirty = _SCALAR | _unless(not hierarchy_of(target).write_back, _FAR)
    return _acted_on(footprint, target) & dirty if writes_back else _NONE


def refreshed_by(load: Footprint, target: Target) -> Cache:
    """The caches to invalidate, if that makes it fresh. The scalar cache stands for those behind it."""
    held = held_in(load, target)
    return _unless(load.facts.is_atomic, _SCALAR if _SCALAR in held else held or _NEAR)


def publishes(fence: Footprint, target: Target) -> bool:
    """Whether it is part of a fence that takes earlier stores to the whole device."""
    return _FAR in (written_back if hierarchy_of(target).write_back else invalidated)(fence, target)
