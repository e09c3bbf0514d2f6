"""Replays a trace through the unkindest caches that LLVM's memory model allows, sharing nothing with the checks.

Each workgroup has a die of its own, and on RDNA each wave has a compute unit. A cache holds every byte as it was when
the cache was last invalidated, and keeps every store that it may until it is written back.
"""

import re
from collections import defaultdict

# For each family: the marks that take a load past the first and the second cache, and what invalidates each.
_GCN = "glc", "", "wbinvl1", None
_CDNA3 = "sc1", "sc1", "buffer_inv.* sc1", "buffer_inv.* sc1"
_RDNA = "glc", "dlc", "gl0_inv", "gl1_inv"
_RDNA3 = "glc", "glc", "gl0_inv", "gl1_inv"
_SCOPES = "SCOPE_", "SCOPE_(DEV|SYS)", "global_inv.*SCOPE_", "global_inv.*SCOPE_(DEV|SYS)"
_FAMILIES = {"gfx90": _GCN, "gfx94": _CDNA3, "gfx95": _CDNA3, "gfx10": _RDNA, "gfx11": _RDNA3, "gfx12": _SCOPES}

CACHE_INSTRUCTION = re.compile(r"buffer_(inv|wb|gl\d)|global_(inv|wb)")
SCOPE_MARK = re.compile(r" (glc|dlc|sc1|scope:SCOPE_DEV|scope:SCOPE_SE)\b")


def events_of(trace):
    """The cache instructions and the accesses to global memory, each with its dwords."""
    events = []
    for row in trace.to_arrow().select(["workgroup_x", "wave", "pc", "instruction", "memory"]).to_pylist():
        touched = defaultdict(set)
        for access in row["memory"] or ():
            if access["space"] == "global":
                lanes = access["lanes"] or 1
                starts = (address for lane, address in enumerate(access["addresses"]) if lanes >> lane & 1)
                touched[access["store"]] |= {start + at >> 2 for start in starts for at in range(0, access["size"], 4)}
        if (touched and not row["instruction"].startswith("s_")) or CACHE_INSTRUCTION.match(row["instruction"]):
            events.append((row["workgroup_x"], row["wave"], row["pc"], row["instruction"], touched))
    return events


def _guesses(events):
    """The times of the accesses after which the wave's next one to those words is a compare-and-swap."""
    swapped, found = {}, set()
    for time, (group, wave, _, text, touched) in reversed(list(enumerate(events, 1))):
        keys = [(group, wave, word) for words in touched.values() for word in words]
        found |= {time} if all(map(swapped.get, keys)) else set()
        swapped |= dict.fromkeys(keys, "cmpswap" in text)
    return found


def stale_accesses(events, target, changed=None):
    """The pcs that meet an older value than the emulator gave them. `changed` has other texts for some pcs."""
    *marks, near_invalidation, far_invalidation = _FAMILIES[target[:5]]
    keeps_stores = target in ("gfx942", "gfx950", "gfx1250")
    is_split = target.startswith("gfx1") and target != "gfx1250"
    latest, dirty, invalidated, stale = {}, defaultdict(set), defaultdict(int), set()
    doubted = {}  # each wave's last access, if that loaded a stale value
    previous, spinning = {}, set()  # pcs that a wave has repeated, with no invalidation between
    guesses = _guesses(events)  # a stale one is only tried again
    for time, (group, wave, pc, text, touched) in enumerate(events, 1):
        text = (changed or {}).get(pc, text)
        near, far = (group, wave * is_split), group
        for cache, invalidation in (near, near_invalidation), (far, far_invalidation):
            if invalidation and re.search(invalidation, text):
                invalidated[cache] = time
        spinning |= {pc} if previous.get((group, wave)) == pc else set()
        previous[group, wave] = pc
        # A poll that the wave follows with an invalidation is only tried again.
        if (load := doubted.pop((group, wave), None)) and not (load[1] and re.search("_inv|binv", text)):
            stale.add(load[0])
        if re.search("wbl2.* sc1|global_wb.*SCOPE_(DEV|SYS)", text):
            latest |= {word: (time, *latest[word][1:]) for word in dirty.pop(group, ())}
        is_at_l2 = "atomic" in text and not target.startswith("gfx12")
        passes_near, passes_far = (is_at_l2 or bool(re.search(mark, text)) for mark in marks)
        passes_near |= "atomic" in text  # no compute unit's cache can perform one
        for is_store, words in sorted(touched.items()):
            for word in words & latest.keys():
                written, their_far, their_near, their_pc = latest[word]
                is_behind_near = not passes_near and their_near != near and invalidated[near] < written
                is_behind_far = not passes_far and their_far != far and invalidated[far] < written
                is_held_back = their_far != far and word in dirty[their_far]
                if is_held_back and (not is_store or pc != their_pc):
                    stale.add(pc)
                elif not is_store and (is_behind_near or is_behind_far) and not (time in guesses and "load" in text):
                    doubted[group, wave] = pc, pc in (changed or ()) and pc not in spinning
            if is_store:
                latest |= dict.fromkeys(words, (time, far, near, pc))
                for kept in dirty.values():
                    kept -= words
                dirty[group] |= words if keeps_stores and not passes_far else set()
    return stale | {pc for pc, _ in doubted.values()}
