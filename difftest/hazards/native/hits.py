"""What native code hands to Python: the first time that each problem showed between each pair of sites."""

from enum import IntEnum

from difftest.hazards.native.shadow import KNOWN_EDGES, SITE_BITS, Findings, Shadow
from difftest.jit.control import Variable, call, finish, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, Bits
from difftest.state.records import Cluster, Wave

MOST_HITS = 1 << 17
KEY_BITS = 18
_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15


class Problem(IntEnum):
    EDGE = 0  # no problem, but a way into a block, for the wait states to be judged along
    EARLY_READ = 1
    EARLY_WRITE = 2
    LDS_CONFLICT = 3
    GLOBAL_CONFLICT = 4
    UNSET_ADDRESS = 5
    UNSET_DATA = 6
    UNSET_CONTROL = 7
    LDS_OVERRUN = 8
    SCRATCH_OVERRUN = 9
    TOO_LONG = 10  # a count of ours has wrapped
    TAKEN_FOR_FLAG = 11  # no problem, if both accesses are atomic
    SHARED_WORD = 12  # no problem, as both are


class Hit(Layout):
    problem = Field(U64)
    site = Field(U64)
    other_site = Field(U64)
    cluster = Field(U64)
    other_cluster = Field(U64)
    wave = Field(U64)  # in the cluster
    other_wave = Field(U64)
    steps = Field(U64)  # at the end of the block
    lanes = Field(U64)
    address = Field(U64)
    size = Field(U64)
    register = Field(U64)
    origin = Field(U64)
    stores = Field(U64)
    other_stores = Field(U64)
    queue = Field(U64)  # of the other instruction
    later = Field(U64)  # instructions that have entered that queue since
    is_pending = Field(U64)  # the other wave has still not waited for it
    is_announced = Field(U64)  # a barrier lies between the two


def report(shadow: Shadow, problem: Problem, **details: Bits | int) -> None:
    hit = Hit(stack(Hit.record_size))
    hit.pointer.clear(Hit.record_size)
    for name, value in ({"site": shadow.site} | details | {"problem": problem}).items():
        setattr(hit, name, value.to(U64) if isinstance(value, Bits) else value)
    call(shadow.launch.report, shadow.pointer, hit.pointer)


def note_edge(shadow: Shadow, site: U32) -> None:
    key = shadow.block.to(U64) << SITE_BITS | site.to(U64)
    place = Findings(shadow.launch.findings).known_edges + ((site + shadow.block * 31) & KNOWN_EDGES - 1) * 8
    with when(place.load(U64) != key, likely=False):
        place.store(key)
        report(shadow, Problem.EDGE, site=site, other_site=shadow.block)
    shadow.block = site


def keep_if_new(pointer: Pointer, argument: Pointer) -> None:
    shadow, hit = Shadow(pointer), Hit(argument)
    findings, wave = Findings(shadow.launch.findings), Wave(shadow.real)
    key = ((hit.problem << 1 | hit.is_pending) << SITE_BITS | hit.other_site) << SITE_BITS | hit.site
    slot = Variable(key * _GOLDEN_RATIO >> 64 - KEY_BITS)
    with loop() as search:
        with when((findings.keys.item(U64, slot.value) == key) | (findings.count == MOST_HITS)):
            finish(0)
        search.leave_if(findings.keys.item(U64, slot.value) == 0)
        slot.value = slot.value + 1 & (1 << KEY_BITS) - 1
    findings.keys.set_item(slot.value, key)
    hit.cluster, hit.wave, hit.steps = Cluster(wave.cluster).index, shadow.index.to(U64), wave.steps
    Hit.nth(findings.hits, findings.count).pointer.copy_from(argument, Hit.record_size)
    findings.count += 1
    finish(0)
