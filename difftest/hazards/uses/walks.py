"""Follows the code after an access along every path, in native code: a kernel of a library has hundreds of loads."""

from collections.abc import Iterator

from difftest.hazards.caches import Cache
from difftest.hazards.native.shadow import Trait, words_of
from difftest.hazards.uses.nodes import RETURNED, SET_WORDS, Habit, Node
from difftest.hazards.uses.text import TextReader
from difftest.jit.control import Variable, block, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U16, U32, U64, Bool, select

_MOST_STEPS = 400
_ROOM = 512  # for the steps of a walk, and so for its spills
_PATIENCE_IN_REGISTERS, _PATIENCE_IN_SPILLS = 24, 120  # instructions that may pass without a use
_HOLDER_WORDS = SET_WORDS + _ROOM // 64  # a spill is a register past the last
_HAS_ADDRESS = 1 << len(Cache)


class _Waypoint(Layout):
    """A way to go on, or all that has reached a pc."""

    pc = Field(U64)
    state = Field(U32)  # for a pc, a bit for each state
    holders = Array(U64, _HOLDER_WORDS)  # only where a value is followed


class _Frontier:
    """Breadth first. It stops once it has met more than so many ways to go on."""

    def __init__(self, most: int, has_holders: bool = False) -> None:
        self._most, self._stride = most, _Waypoint.record_size if has_holders else _Waypoint.offset_of("holders")
        self._ways, self._length = stack(_ROOM * self._stride), Variable(U32.of(0))
        self._visits, self._visited = stack(_ROOM * self._stride), Variable(U32.of(0))
        self._slots = stack(4 * _ROOM)  # a hash table of the visits' numbers
        self._slots.clear(U32.of(4 * _ROOM))

    def ways(self) -> Iterator[_Waypoint]:
        index = Variable(U32.of(0))
        with loop() as scope:
            scope.leave_if((index.value >= self._length.value) | (self._length.value > self._most))
            yield _Waypoint(self._ways + index.value * self._stride)
            index.value += 1

    def add(self, pc: U64, state: U32 | int) -> _Waypoint:
        way = _Waypoint(self._ways + self._length.value * self._stride)
        way.pc, way.state = pc, state
        self._length.value += 1
        return way

    def visit(self, pc: U64) -> _Waypoint:
        """It starts as zeros."""
        slot = Variable((pc >> 2).to(U32))
        with loop() as scope:
            number = self._slots + (slot.value & 2 * _ROOM - 1) * 2
            with when(number.load(U16) == 0):
                self._visited.value += 1
                number.store(self._visited.value.to(U16))
                (fresh := self._visits + self._visited.value * self._stride).clear(self._stride)
                _Waypoint(fresh).pc = pc
            visit = _Waypoint(self._visits + number.load(U16).to(U32) * self._stride)
            scope.leave_if(visit.pc == pc)
            slot.value += 1
        return visit

    def add_if_new(self, ways: list[tuple[Bool, U64]], state: U32) -> None:
        bit = U32.of(1) << state
        news = [(exists & (self.visit(select(exists, pc, 0)).state & bit == 0), pc) for exists, pc in ways]
        for is_new, pc in news:
            with when(is_new):
                self.add(pc, state)
                self.visit(pc).state |= bit


def _onward(node: Node, pc: U64, goes_on: Habit, branches: Habit) -> list[tuple[Bool, U64]]:
    return [(node.has(goes_on), pc + node.size.to(U64)), (node.has(branches), pc + node.leap)]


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


def _next_wait(reader: TextReader, start: U64) -> U64:
    """Or the next branch. A value cannot be used before that, however many other loads come first."""
    with when((start < reader.calm_from.value) | (start > reader.calm_to.value)):
        reader.calm_from.value = reader.calm_to.value = start
    with block() as scope, reader.node_at(reader.calm_to.value) as node, when(~node.has(Habit.WAITS | Habit.TRANSFERS)):
        reader.calm_to.value += node.size.to(U64)
        scope.repeat()
    return reader.calm_to.value


def _readers(reader: TextReader, load: Node, pc: U64) -> U32:
    """What the instructions that may read the value do. It is followed through integer arithmetic and spills."""
    paths, spills, found = _Frontier(_MOST_STEPS, has_holders=True), _Spills(), Variable(U32.of(0))
    following, returned = pc + load.size.to(U64), U64.each([*words_of(RETURNED)[:SET_WORDS], *[0] * (_ROOM // 64)])
    for start in _next_wait(reader, following), following:
        paths.add(start, 0).holders.store(_set(load.results))
    for way in paths.ways():
        holders, visit = way.holders.load(U64, _HOLDER_WORDS), paths.visit(way.pc)
        known = visit.holders.load(U64, _HOLDER_WORDS)
        with when(_meet(holders, ~known)), reader.node_at(way.pc) as node:
            visit.holders.store(known | holders)
            is_read, spill = _meet(holders, _set(node.taken)), spills.of(node)
            is_moved = Variable(node.has(Habit.RELOADS) & _meet(holders, spill))
            with when(is_read):
                is_moved.value |= _meet(holders, _set(node.sources))
                is_returned = node.has(Habit.RETURNS) & _meet(holders, returned)
                found.value |= _given((node.has(Habit.COMPARES) & is_moved.value) | is_returned, Trait.IS_TESTED)
                with when(node.has(Habit.SWAPS)):
                    found.value |= _given(_meet(holders, _set(node.expected)), Trait.IS_GUESS)
            results = _set(node.results) | select(node.has(Habit.SPILLS), spill, 0)
            after = select(
                is_moved.value, holders | results, select(node.has(Habit.KEEPS), holders, holders & ~results)
            )
            idle = select(is_read | node.has(Habit.SWAPS), 0, way.state + 1)  # compare-and-swaps come in batches
            is_spilled = (after.shuffle(range(SET_WORDS, _HOLDER_WORDS)) != 0).any()
            with when(idle <= select(is_spilled, U32.of(_PATIENCE_IN_SPILLS), _PATIENCE_IN_REGISTERS)):
                for exists, onward in _onward(node, way.pc, Habit.GOES_ON, Habit.BRANCHES):
                    with when(exists):
                        paths.add(onward, idle).holders.store(after)
    return found.value


def _waiting(reader: TextReader, load: Node, start: U64, may_be_peeled: bool) -> U32:
    """Whether the wave may sleep after a load, or repeat it, before it does anything else with memory.

    If it invalidates the cache before each repeat, the load sees other workgroups' stores as a coherent one would.
    A way's state is the caches that it has invalidated, and whether the load's registers still hold its address.
    """
    paths, found, address = _Frontier(_MOST_STEPS), Variable(U32.of(0)), _set(load.taken)
    first_state = select(_meet(address, _set(load.results)), 0, U32.of(_HAS_ADDRESS))
    paths.add_if_new([(Bool.of(1), start + load.size.to(U64))], first_state)
    for way in paths.ways():
        with reader.node_at(way.pc) as node:
            state = way.state
            awaited = _given(state & Cache.NEAR != 0, Trait.IS_REFRESHED) | Trait.IS_AWAITED
            is_fresh = (load.refreshed_by != 0) & (load.refreshed_by & ~state == 0)
            is_repeat = (way.pc == start) & (state & _HAS_ADDRESS != 0)
            found.value |= _given(node.has(Habit.SLEEPS), Trait.IS_AWAITED)
            found.value |= _given(is_repeat, awaited | _given(is_fresh, Trait.COHERENT | Trait.ACQUIRES))
            if may_be_peeled:
                with when(~is_repeat & (node.name == load.name)):
                    repeated = _waiting(reader, node, way.pc, may_be_peeled=False)
                    found.value |= select(is_fresh, repeated, repeated & awaited)
            with when(~node.has(Habit.INTERRUPTS)):
                lost = select(_meet(address, _set(node.results)), U32.of(_HAS_ADDRESS), 0)
                onward = _onward(node, way.pc, Habit.ACTIVE_LANE_GOES_ON, Habit.ACTIVE_LANE_BRANCHES)
                paths.add_if_new(onward, state & ~lost | node.invalidates)
    return found.value


def of_load(reader: TextReader, pc: U64) -> U32:
    found = Variable(U32.of(0))
    with reader.node_at(pc) as load:
        found.value = _readers(reader, load, pc)
        with when(found.value & Trait.IS_TESTED != 0):
            found.value |= _waiting(reader, load, pc, may_be_peeled=True)
    return found.value


def of_store(reader: TextReader, following: U64) -> U32:
    paths, found = _Frontier(_PATIENCE_IN_REGISTERS), Variable(U32.of(0))
    paths.add_if_new([(Bool.of(1), following)], U32.of(0))
    for way in paths.ways():
        with reader.node_at(way.pc) as node:
            found.value |= _given(node.has(Habit.PUBLISHES), Trait.IS_FENCED)
            with when(~node.has(Habit.ACCESSES | Habit.PUBLISHES)):
                paths.add_if_new(_onward(node, way.pc, Habit.GOES_ON, Habit.BRANCHES), U32.of(0))
    return found.value


def is_wait(reader: TextReader, pc: U64) -> Bool:
    found = Variable(Bool.of(0))
    with reader.node_at(pc) as node:
        found.value = node.has(Habit.WAITS)
    return found.value
