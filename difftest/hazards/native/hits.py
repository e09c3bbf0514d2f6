"""What native code hands to Python: the first time that each problem showed between each pair of sites."""

from difftest.hazards.native.shadow import SEATS, SITE_BITS, LaunchShadow, Shadow
from difftest.jit.control import Variable, call, finish, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, BitPattern
from difftest.state.records import Cluster, WaveRecord

MOST_HITS = 1 << 17
KEY_BITS = 18
_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15


class Hit(Layout):
    """`report` fills in which checker, instruction and wave. The other fields are the checker's to use."""

    seat = Field(U64)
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
    value = Field(U64)
    stores = Field(U64)
    other_stores = Field(U64)
    queue = Field(U64)  # of the other instruction
    later = Field(U64)  # instructions that have entered that queue since
    is_pending = Field(U64)  # the other wave has still not waited for it
    is_announced = Field(U64)  # a barrier lies between the two
    may_be_idle = Field(U64)  # it proves harmless if the wave that loads stores nothing afterwards
    slot = Field(U64)  # of its key; `report` fills this in too


def report(shadow: Shadow, problem: int = 0, site: U32 | None = None, **details: BitPattern | int) -> None:
    hit = Hit(stack(Hit.record_size))
    hit.pointer.clear(Hit.record_size)
    hit.site = (shadow.site if site is None else site).to(U64)
    for name, value in (details | {"problem": problem, "seat": shadow.seat}).items():
        setattr(hit, name, value.to(U64) if isinstance(value, BitPattern) else value)
    call(shadow.launch.report, shadow.pointer, hit.pointer)


def keep_if_new(pointer: Pointer, argument: Pointer) -> None:
    shadow, hit = Shadow(pointer), Hit(argument)
    run, wave = shadow.launch, WaveRecord(shadow.real)
    sort = (hit.problem * SEATS + hit.seat) << 2 | hit.is_pending << 1 | hit.may_be_idle
    key = (sort << SITE_BITS | hit.other_site) << SITE_BITS | hit.site
    slot = Variable(key * _GOLDEN_RATIO >> 64 - KEY_BITS)
    with loop() as search:
        place = run.keys + slot.value * 8
        with when((place.acquire() == key) | (run.hit_count >= MOST_HITS)):
            finish(0)
        with when(place.acquire() == 0):
            search.leave_if(place.replace(U64.of(0), key))
        with when(place.acquire() != key):
            slot.value = slot.value + 1 & (1 << KEY_BITS) - 1
    hit.cluster, hit.wave, hit.steps = Cluster(wave.cluster).index, shadow.index.to(U64), wave.steps
    hit.slot = slot.value
    number = (run.pointer + LaunchShadow.offset_of("hit_count")).fetch_add(U64.of(1))
    Hit.nth(run.hits, number.min(MOST_HITS - 1)).pointer.copy_from(argument, Hit.record_size)
    finish(0)
