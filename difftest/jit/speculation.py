"""Simplifies code that can be given up, and so may guess.

Each operation is still emitted as it is written. Beside it goes scalar code for its shape, if it has one. Only a user
of the shape tests its doubts, and LLVM drops whichever of the two nobody uses.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from difftest.jit.builder import Simplifier, builder
from difftest.jit.control import Variable, when
from difftest.jit.folding import folded, number_in
from difftest.jit.shapes import LaneShape, Offsets, derived
from difftest.jit.values import U64, Bool, N, V, Value, select

_ON_MASKS: dict[str, Callable[..., Bool]] = {"and": and_, "or": or_, "trunc": Bool.of, "zext": Bool.of}

Miss = Callable[[], None]  # gives up, for a guess that was wrong


class Speculation(Simplifier):
    """Its tables are by the names of values."""

    def __init__(self, rules_out_rarities: bool) -> None:
        self.miss: Miss | None = None  # for the doubts that arise now; without it, none may
        self._depth, self._rules_out_rarities = builder().depth, rules_out_rarities
        self._shapes: dict[str, LaneShape] = {}
        self._open_doubts: dict[str, Miss] = {}
        self._originals: dict[object, Any] = {}  # of what was only viewed or split
        self._conditions: dict[str, Bool] = {}  # that masks stand for
        self._rarities: dict[str, Bool] = {}
        self._has_met_rarity, self._is_over = Variable(Bool.of(0)), False

    @property
    def is_certain(self) -> bool:
        """Whether what is emitted now lies outside every branch and loop."""
        return builder().depth == self._depth

    def apply(self, name: str, kind: type[V], emit: Callable[..., V], operands: Sequence[Value]) -> V:
        lanes, names = max(each.lanes for each in operands), [each.ir for each in operands]
        if (original := self._originals.get((name, kind.element, *names))) is not None:
            return kind(original.ir, lanes)
        narrowed = [self._narrowed(each) for each in operands]
        value: Any = folded(name, kind, narrowed)
        if value is None:
            value = emit(*narrowed)
            if any(each.ir in self._shapes for each in narrowed):
                value = self._with_shape(value, name, lambda *bases: self.apply(name, kind, emit, bases), narrowed)
        result: V = value.spread(lanes)
        if result.ir.startswith("%") and name == "bitcast":
            self._originals[name, operands[0].element, result.ir] = operands[0]
        if result.ir.startswith("%") and name in _ON_MASKS and all(each in self._conditions for each in names):
            conditions = [self._conditions[each] for each in names]
            if conditions[0].lanes == conditions[-1].lanes <= kind.bits:
                self._conditions[result.ir] = _ON_MASKS[name](*conditions)
        return result

    def _shape_of(self, value: Value) -> LaneShape | None:
        if not (shape := self._shapes.get(value.ir)):
            return LaneShape(value) if value.lanes == 1 else None
        doubts = tuple(each for each in shape.doubts if each.ir in self._open_doubts)
        return LaneShape(type(value)(shape.base.ir), shape.offsets, doubts)

    def _narrowed(self, value: Value) -> Value:
        shape = self._shape_of(value)
        return shape.base if shape and not (shape.span or shape.doubts) else value

    def _with_shape(self, value: V, name: str, operate: Callable[..., Any], operands: Sequence[Value]) -> V:
        shapes = [shape for each in operands if (shape := self._shape_of(each))]
        if len(shapes) < len(operands) or not (shape := derived(name, operate, shapes)):
            return value
        if doubts := [each for each in shape.doubts if each.constant != 0]:
            if not self.miss or any(each.constant for each in doubts):
                return value
            self._open_doubts |= {each.ir: self.miss for each in doubts}
        distinct = {doubt.ir: doubt for each in shapes for doubt in (*each.doubts, *doubts)}
        return self._given(value, shape._replace(doubts=tuple(distinct.values())))

    def _given(self, value: V, shape: LaneShape) -> V:
        if not shape.doubts:
            value = shape.base.spread(value.lanes)
            if shape.span:
                value = value.computed(f"add {value.typed}, {value.each(shape.offsets).ir}", value.lanes)
        if value.lanes > 1 or shape.doubts:
            self._shapes[value.ir] = shape
        return value

    def guessed(self, value: N, offsets: Offsets, miss: Miss) -> N:
        expected = self._given(value, LaneShape(value.lane(int(offsets.argmin())), offsets))
        with when((value != expected).any(), likely=False):
            miss()
        return expected

    def offsets_of(self, value: Value) -> Offsets | None:
        """They hold for `cheapest(value)`."""
        shape = self._shape_of(value)
        return shape.offsets if shape and not (shape.doubts and self._is_over) else None

    def cheapest(self, value: V) -> V:
        if value.ir not in self._shapes or not (shape := self._shape_of(value)):
            return value
        if shape.doubts and self._is_over:
            return value
        for doubt in shape.doubts:
            with when(doubt, likely=False):
                self._open_doubts[doubt.ir]()
            if self.is_certain:
                del self._open_doubts[doubt.ir]
        return self._given(value, shape._replace(doubts=()))

    def spread(self, scalar: Value, lanes: Value) -> None:
        self._shapes[lanes.ir] = self._shape_of(scalar) or LaneShape(scalar)

    def lane(self, lanes: Value, index: Value, element: V) -> V:
        shape, number = self._shape_of(lanes), number_in(index)
        if not shape or (shape.span and number is None):
            return element
        return self._given(element, LaneShape(shape.lane(number or 0), doubts=shape.doubts))

    def split(self, whole: Value, halves: Sequence[Value]) -> None:
        if halves[0].ir.startswith("%"):
            self._originals["pair", whole.element, *(each.ir for each in halves)] = whole

    def gathered(self, condition: Bool, mask: V) -> V:
        if shape := self._shape_of(condition):
            every = U64.of((1 << condition.lanes) - 1)
            mask = self._given(mask, shape._replace(base=select(shape.base, every, 0)))
        if mask.ir.startswith("%"):
            self._conditions[mask.ir] = condition
        return mask

    def lanes_of(self, mask: Value, lanes: int) -> Any:
        number = number_in(mask, signed=False)
        if number in (0, (1 << lanes) - 1):
            return Bool.of(bool(number)).spread(lanes)
        condition = self._conditions.get(mask.ir)
        return condition if condition is not None and condition.lanes == lanes else None

    def rules_out(self, rarity: Any, nan_in: Value | None, implied_by: Sequence[Value]) -> bool:
        if self._rules_out_rarities and self.is_certain:
            for each in implied_by:
                self._rarities.pop(each.ir, None)
            self._rarities[(rarity if nan_in is None else nan_in).ir] = rarity
        elif self._rules_out_rarities:
            self._has_met_rarity.value |= rarity.any()
        return self._rules_out_rarities

    def end(self) -> Bool:
        """Nothing gives up from here on. Returns whether a rarity that was ruled out has come up after all."""
        self.miss, self._is_over, self._rules_out_rarities = None, True, False
        by_lanes: dict[int, list[Bool]] = {}
        for each in self._rarities.values():
            by_lanes.setdefault(each.lanes, []).append(each)
        return reduce(or_, (reduce(or_, alike).any() for alike in by_lanes.values()), self._has_met_rarity.value)
