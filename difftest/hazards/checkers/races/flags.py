"""Words through which waves synchronise.

An atomic load or store is often the same instruction as a plain one. So each site has a role, from what it does at run
time and what becomes of its result. Two accesses whose roles pair are no race, and the one that watches takes on what
the other's wave knew.
"""

from enum import IntFlag, auto

from difftest.hazards.caches import Cache
from difftest.hazards.checkers.races.state import SYNC_WORDS, Encounter, LaunchRaces, WaveRaces
from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import WaveAccess
from difftest.hazards.native.clocks import Token
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import Marker, Shadow, Trait
from difftest.hazards.native.tentative import abandon_if
from difftest.jit.control import Variable, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select

WITH_ROLE = Trait.SCOPED | Trait.ATOMIC | Trait.IS_TESTED | Trait.IS_GUESS | Trait.STORES_WORD


class Role(IntFlag):
    SCOPED = auto()  # its encoding says that it is meant for other waves
    UPDATES = auto()  # an atomic
    SIGNALS = auto()  # it may be an atomic store
    SPREAD = auto()  # its lanes have written different words
    PEEKS = auto()  # it may be an atomic load, of a word that an atomic then tests
    WATCHES = auto()  # or of one that is written alone
    POLLS = auto()  # or of any word
    GUESSES = auto()  # what a compare-and-swap will find, which puts a wrong guess right
    FENCED = auto()  # a fence takes it to other workgroups
    LEAVES_UNIT = auto()  # its scope is wider than a compute unit
    SCANS = auto()  # its lanes have polled different words


def role_of(shadow: Shadow, token: Token) -> U32:
    return LaunchRaces(shadow.launch_state).roles.item(U32, token.site)


def has(role: U32, wanted: Role) -> Bool:
    return role & wanted != 0


def _given(condition: Bool, role: Role) -> U32:
    return select(condition, U32.of(role), 0)


def is_spread(access: WaveAccess) -> Bool:
    first = access.addresses.item(access.width, access.mask.trailing_zeros())
    return access.mask & (access.by_lane() != first).mask() != 0


def take_role(shadow: Shadow, access: WaveAccess, overwrites: Bool | bool = True) -> U32:
    """A word's first store is no signal, as a load that came before it would have found garbage."""
    role = Variable(U32.of(0))
    with when(shadow.has(WITH_ROLE)):
        is_atomic, is_tested, spreads = shadow.has(Trait.ATOMIC), shadow.has(Trait.IS_TESTED), is_spread(access)
        is_scoped = shadow.has(Trait.SCOPED) | is_atomic
        polls = (is_scoped & is_tested) | shadow.has(Trait.IS_AWAITED)
        role.value = _given(is_scoped, Role.SCOPED) | _given(polls, Role.POLLS)
        role.value |= _given(is_scoped & (Marker(shadow.mark).held_in & Cache.NEAR == 0), Role.LEAVES_UNIT)
        if access.stores:
            role.value |= _given(is_scoped | Bool.of(overwrites), Role.SIGNALS) | _given(is_atomic, Role.UPDATES)
            role.value |= _given(spreads, Role.SPREAD)
            role.value |= _given(shadow.has(Trait.IS_FENCED) & ~spreads, Role.FENCED)
        else:
            role.value |= _given(is_scoped | (is_tested & ~spreads), Role.WATCHES) | _given(is_tested, Role.PEEKS)
            role.value |= _given(shadow.has(Trait.IS_GUESS), Role.GUESSES) | _given(polls & spreads, Role.SCANS)
        roles = LaunchRaces(shadow.launch_state).roles
        with when(role.value & ~roles.item(U32, shadow.site) != 0):
            roles.set_item(shadow.site, roles.item(U32, shadow.site) | role.value)
    return role.value


def _watches(reader: U32, writer: U32) -> Bool:
    is_alone = ~has(writer, Role.SPREAD) | has(writer, Role.SCOPED)
    peeks = has(reader, Role.PEEKS) & has(writer, Role.POLLS)
    return has(writer, Role.SIGNALS) & (has(reader, Role.POLLS) | (has(reader, Role.WATCHES) & is_alone) | peeks)


def are_atomic(shadow: Shadow, first: U32, other: Token, scoped: Bool | bool = True) -> Bool:
    """For certain. `scoped` is whether a mark of scope is enough."""
    second = role_of(shadow, other)
    guesses = (has(first, Role.GUESSES) & has(second, Role.UPDATES)) | (
        has(second, Role.GUESSES) & has(first, Role.UPDATES)
    )
    is_pair = guesses | (has(first & second, Role.SCOPED) & Bool.of(scoped))
    with when(is_pair):
        report(shadow, Encounter.SHARED_WORD, other_site=other.site)
    return is_pair


def are_taken_for_atomic(shadow: Shadow, role: U32, other: Token) -> Bool:
    """The verdict owns up to each such pair."""
    theirs = role_of(shadow, other)
    is_pair = _watches(role, theirs) | _watches(theirs, role)
    abandon_if(shadow, is_pair)  # a guess goes by what earlier clusters have done
    with when(is_pair):
        report(shadow, Encounter.TAKEN_FOR_FLAG, other_site=other.site)
    return is_pair


def pair(shadow: Shadow, role: U32, other: Token) -> Bool:
    """For two accesses by one workgroup."""
    result = Variable(are_atomic(shadow, role, other))
    with when(~result.value):
        result.value = are_taken_for_atomic(shadow, role, other)
    return result.value


def _word_clock(shadow: Shadow, address: U64) -> Pointer:
    return clocks.nth_clock(shadow, WaveRaces(shadow.state).sync_words, (address >> 2) % SYNC_WORDS)


def _spread_clock(shadow: Shadow) -> Pointer:
    """It stands for every word of an atomic whose lanes differ, as a clock for each would cost too much."""
    return clocks.nth_clock(shadow, WaveRaces(shadow.state).sync_words, U32.of(SYNC_WORDS))


def release(shadow: Shadow, access: WaveAccess, role: U32, token: Token) -> None:
    with when(has(role, Role.SIGNALS) & (~has(role, Role.SPREAD) | has(role, Role.SCOPED))):
        address = access.address(access.mask.trailing_zeros())
        clock = Variable(_word_clock(shadow, address))
        with when(has(role, Role.SPREAD)):
            clock.value = _spread_clock(shadow)
        clocks.merge(shadow, clock.value, shadow.clock)
        clocks.include(clock.value, token)


def acquire(shadow: Shadow, address: U64, write: Token) -> None:
    """A store that has left no clock brings what its wave knows by now."""
    theirs = role_of(shadow, write)
    abandon_if(shadow, (write.bits != 0) & ~has(theirs, Role.SCOPED))
    clocks.merge(shadow, shadow.clock, _word_clock(shadow, address))
    with when(has(theirs, Role.SCOPED)):
        clocks.merge(shadow, shadow.clock, _spread_clock(shadow))
    with when(~has(theirs, Role.SCOPED) & (has(theirs, Role.SPREAD) | ~has(theirs, Role.SIGNALS))):
        clocks.merge(shadow, shadow.clock, shadow.of_wave(write.wave).clock)


def acquire_if_watching(shadow: Shadow, role: U32, address: U64, write: Token, follows: Bool) -> None:
    """To follow an atomic is not to follow those before it."""
    theirs = role_of(shadow, write)
    watches = _watches(role, theirs) | has(role & theirs, Role.UPDATES)
    with when((write.bits != 0) & watches & (~follows | has(theirs, Role.UPDATES))):
        acquire(shadow, address, write)
