"""Follows the code after an access along every path, in native code: a kernel of a library has hundreds of loads."""

from collections.abc import Iterator
from contextlib import contextmanager

from difftest.hazards.caches import Cache
from difftest.hazards.native.shadow import Trait, words_of
from difftest.hazards.uses.nodes import LONGEST, RETURNED, SET_WORDS, Habit, Node, link, search
from difftest.jit.control import Variable, block, finish, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U16, U32, U64, Bool, select

UNKNOWN = 0xFFFF_FFFF  # the answer if the table lacks an instruction

_MOST_STEPS = 400
_ROOM = 512  # for the steps of a walk, and so for its spills
_PATIENCE_IN_REGISTERS, _PATIENCE_IN_SPILLS = 24, 120  # instructions that may pass without a use
_HOLDER_WORDS = SET_WORDS + _ROOM // 64  # a spill is a register past the last
_HAS_ADDRESS = 1 << len(Cache)


class Reader(Layout):
    """Of a code object. Places count from the start of its text."""

    text = Field(Pointer)
    size = Field(U64)
    buckets = Field(Pointer)
    missing = Field(U64)  # the place of an instruction that the table lacks
    added = Field(Pointer)  # its node, for the next walk to link
    least = Field(U64)  # of the places that have been read
    greatest = Field(U64)
    calm_from = Field(U64)  # no wait or branch lies between these two
    calm_to = Field(U64)

    def begin(self) -> None:
        with when(~self.added.is_null()):
            link(self.buckets, Node(self.added))
            self.added = 0

    @contextmanager
    def node_at(self, place: U64) -> Iterator[Node]:
        """If an instruction lies there."""
        with when(place < self.size):
            left, code = self.size - place, Variable(self.text + place)
            with when(left < LONGEST, likely=False):
                (padded := stack(LONGEST)).clear(LONGEST)
                padded.copy_from(code.value, left)
                code.value = padded
            node = Node(search(self.buckets, code.value.load(U32, LONGEST // 4)))
            with when(node.pointer.is_null(), likely=False):
                self.missing = place
                finish(UNKNOWN)
            self.least, self.greatest = self.least.min(place), self.greatest.max(place)
            with when(node.has(Habit.DECODES) & (node.size.to(U64) <= left)):
                yield node


class _Way(Layout):
    place = Field(U64)
    state = Field(U32)
    holders = Array(U64, _HOLDER_WORDS)


class _Reached(Layout):
    place = Field(U64)
    states = Field(U32)
    holders = Array(U64, _HOLDER_WORDS)


class _Frontier:
    """Breadth first. It stops once it has met more than so many ways to go on."""

    def __init__(self, most: int) -> None:
        self._most, self._ways, self._length = most, stack(_ROOM * _Way.record_size), Variable(U32.of(0))
        self._visits, self._visited = stack(_ROOM * _Reached.record_size), Variable(U32.of(0))
        self._slots = stack(4 * _ROOM)  # a hash table of the visits' numbers
        self._slots.clear(U32.of(4 * _ROOM))

    def ways(self) -> Iterator[_Way]:
        index = Variable(U32.of(0))
        with loop() as scope:
            scope.leave_if((index.value >= self._length.value) | (self._length.value > self._most))
            yield _Way.nth(self._ways, index.value)
            index.value += 1

    def add(self, place: U64, state: U32 | int) -> _Way:
        way = _Way.nth(self._ways, self._length.value)
        way.place, way.state = place, state
        self._length.value += 1
        return way

    def visit(self, place: U64) -> _Reached:
        """It starts as zeros."""
        slot = Variable((place >> 2).to(U32))
        with loop() as scope:
            number = self._slots + (slot.value & 2 * _ROOM - 1) * 2
            with when(number.load(U16) == 0):
                self._visited.value += 1
                number.store(self._visited.value.to(U16))
                (fresh := _Reached.nth(self._visits, self._visited.value)).pointer.clear(_Reached.record_size)
                fresh.place = place
            visit = _Reached.nth(self._visits, number.load(U16).to(U32))
            scope.leave_if(visit.place == place)
            slot.value += 1
        return visit

    def add_if_new(self, ways: list[tuple[Bool, U64]], state: U32) -> None:
        bit = U32.of(1) << state
        news = [(exists & (self.visit(select(exists, place, 0)).states & bit == 0), place) for exists, place in ways]
        for is_new, place in news:
            with when(is_new):
                self.add(place, state)
                self.visit(place).states |= bit


def _onward(node: Node, place: U64, goes_on: Habit, branches: Habit) -> list[tuple[Bool, U64]]:
    return [(node.has(goes_on), place + node.size.to(U64)), (node.has(branches), place + node.leap)]


def _given(condition: Bool, traits: Trait | U32) -> U32:
    return select(condition, U32.of(traits), 0)


def _set(words: Pointer) -> U64:
    """With no spill in it."""
    return words.load(U64, SET_WORDS).shuffle((min(word, SET_WORDS) for word in range(_HOLDER_WORDS)), U64.of(0))


def _meet(first: U64, second: U64) -> Bool:
    return (first & second != 0).any()


class _Spills:
    """Gives a bit to each spill that a walk meets."""

    def __init__(self) -> None:
        self._met, self._length = stack(4 * _ROOM), Variable(U32.of(0))

    def of(self, node: Node) -> U64:
        index = Variable(U32.of(0))
        with when(node.spill != 0):
            self._met.set_item(self._length.value, node.spill)
            with loop() as scope:
                scope.leave_if(self._met.item(U32, index.value) == node.spill)
                index.value += 1
            self._length.value = self._length.value.max(index.value + 1)
        is_its_word = U32.each(range(_HOLDER_WORDS)) == SET_WORDS + (index.value >> 6)
        return select(is_its_word, U64.of(1) << index.value, 0)


def _next_wait(reader: Reader, start: U64) -> U64:
    """Or the next branch. A value cannot be used before that, however many other loads come first."""
    with when((start < reader.calm_from) | (start > reader.calm_to)):
        reader.calm_from = reader.calm_to = start
    with block() as scope, reader.node_at(reader.calm_to) as node, when(~node.has(Habit.WAITS | Habit.TRANSFERS)):
        reader.calm_to += node.size.to(U64)
        scope.repeat()
    return reader.calm_to


def _readers(reader: Reader, load: Node, place: U64) -> U32:
    """What the instructions that may read the value do. It is followed through integer arithmetic and spills."""
    paths, spills, found = _Frontier(_MOST_STEPS), _Spills(), Variable(U32.of(0))
    following, returned = place + load.size.to(U64), U64.each([*words_of(RETURNED)[:SET_WORDS], *[0] * (_ROOM // 64)])
    for start in _next_wait(reader, following), following:
        paths.add(start, 0).holders.store(_set(load.results))
    for way in paths.ways():
        holders, visit = way.holders.load(U64, _HOLDER_WORDS), paths.visit(way.place)
        known = visit.holders.load(U64, _HOLDER_WORDS)
        with when(_meet(holders, ~known)), reader.node_at(way.place) as node:
            visit.holders.store(known | holders)
            is_read, spill = _meet(holders, _set(node.taken)), spills.of(node)
            moves = _meet(holders, _set(node.sources) | select(node.has(Habit.RELOADS), spill, 0))
            results = _set(node.results) | select(node.has(Habit.SPILLS), spill, 0)
            is_tested = (node.has(Habit.COMPARES) & moves) | (node.has(Habit.RETURNS) & _meet(holders, returned))
            found.value |= _given(is_tested, Trait.IS_TESTED)
            found.value |= _given(is_read & _meet(holders, expected := _set(node.expected)), Trait.IS_GUESS)
            after = select(moves, holders | results, select(node.has(Habit.KEEPS), holders, holders & ~results))
            idle = select(is_read | (expected != 0).any(), 0, way.state + 1)  # compare-and-swaps come in batches
            is_spilled = (after.shuffle(range(SET_WORDS, _HOLDER_WORDS)) != 0).any()
            with when(idle <= select(is_spilled, U32.of(_PATIENCE_IN_SPILLS), _PATIENCE_IN_REGISTERS)):
                for exists, onward in _onward(node, way.place, Habit.GOES_ON, Habit.BRANCHES):
                    with when(exists):
                        paths.add(onward, idle).holders.store(after)
    return found.value


def _waiting(reader: Reader, load: Node, start: U64, may_be_peeled: bool) -> U32:
    """Whether the wave may sleep after a load, or repeat it, before it does anything else with memory.

    If it invalidates the cache before each repeat, the load sees other workgroups' stores as a coherent one would.
    A way's state is the caches that it has invalidated, and whether the load's registers still hold its address.
    """
    paths, found, address = _Frontier(_MOST_STEPS), Variable(U32.of(0)), _set(load.taken)
    first_state = select(_meet(address, _set(load.results)), 0, U32.of(_HAS_ADDRESS))
    paths.add_if_new([(Bool.of(1), start + load.size.to(U64))], first_state)
    for way in paths.ways():
        with reader.node_at(way.place) as node:
            state = way.state
            awaited = _given(state & Cache.NEAR != 0, Trait.IS_REFRESHED) | Trait.IS_AWAITED
            is_fresh = (load.refreshed_by != 0) & (load.refreshed_by & ~state == 0)
            is_repeat = (way.place == start) & (state & _HAS_ADDRESS != 0)
            found.value |= _given(node.has(Habit.SLEEPS), Trait.IS_AWAITED)
            found.value |= _given(is_repeat, awaited | _given(is_fresh, Trait.COHERENT | Trait.ACQUIRES))
            if may_be_peeled:
                with when(~is_repeat & (node.name == load.name)):
                    repeated = _waiting(reader, node, way.place, may_be_peeled=False)
                    found.value |= select(is_fresh, repeated, repeated & awaited)
            with when(~node.has(Habit.INTERRUPTS)):
                lost = select(_meet(address, _set(node.results)), U32.of(_HAS_ADDRESS), 0)
                onward = _onward(node, way.place, Habit.ACTIVE_LANE_GOES_ON, Habit.ACTIVE_LANE_BRANCHES)
                paths.add_if_new(onward, state & ~lost | node.invalidates)
    return found.value


def of_load(reader: Reader, place: U64) -> None:
    with reader.node_at(place) as load:
        found = _readers(reader, load, place)
        with when(found & Trait.IS_TESTED != 0):
            finish(found | _waiting(reader, load, place, may_be_peeled=True))
        finish(found)


def of_store(reader: Reader, following: U64) -> None:
    paths = _Frontier(_PATIENCE_IN_REGISTERS)
    paths.add_if_new([(Bool.of(1), following)], U32.of(0))
    for way in paths.ways():
        with reader.node_at(way.place) as node:
            with when(node.has(Habit.PUBLISHES)):
                finish(Trait.IS_FENCED)
            with when(~node.has(Habit.ACCESSES)):
                paths.add_if_new(_onward(node, way.place, Habit.GOES_ON, Habit.BRANCHES), U32.of(0))


def is_wait(reader: Reader, place: U64) -> None:
    with reader.node_at(place) as node:
        finish(node.has(Habit.WAITS).to(U32))
