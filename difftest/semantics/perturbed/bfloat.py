"""Finds where integer instructions narrow an f32 to bf16, as they must on most targets, and dithers that too."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from operator import or_

from difftest.jit.control import Variable, when
from difftest.jit.dither import Dither
from difftest.jit.floats import BF16, F32
from difftest.jit.values import I32, U32, Bool, Int, Value, bits_of, select
from difftest.semantics.perturbed.lineage import SOURCES, holds_float
from difftest.state.step import WaveStep

_LOW_HALF, _HALF_ULP = 0xFFFF, 0x8000


def _is_ordinary(word: U32) -> Bool:
    """As a float, from 2^-64 to 2^64. As an integer, that is far beyond any index."""
    return abs(word.view(F32).exponent_field - F32.bias()) <= 64


def _dithered(dither: Dither, word: U32, where: Bool, bits: int) -> U32:
    """With its low half clear, so that whatever drops that next has nothing left to round."""
    moves = where & (word & _LOW_HALF != 0) & _is_ordinary(word)
    with when(moves.any()):
        dither.note(bits)
    offset = dither.draw(F32, word).unchecked("fmul", 2 * _HALF_ULP).to(I32).view(U32) + _HALF_ULP
    return select(moves, (word + offset) & ~_LOW_HALF, word)


def rounding_sum(step: WaveStep, dither: Dither, total: U32, addends: list[U32]) -> U32:
    """Rounding to nearest even adds 0x7fff and the lowest bit that is kept."""
    word = reduce(U32.max, addends).spread(step.lanes)
    increment = total - word
    is_marked = reduce(or_, (each == _HALF_ULP - 1 for each in (increment, *addends)))
    result = Variable(total.spread(step.lanes))
    with when(step.mask_of(is_marked) != 0, likely=False):
        fits = (increment - (_HALF_ULP - 1) <= 1) & _is_ordinary(word) & step.active
        result.value = select(fits, _dithered(dither, word, fits, BF16.fraction_bits + 1), total)
    return result.value


@contextmanager
def truncating(step: WaveStep, dither: Dither, role: str, drops_low_half: Callable[[U32], Bool]) -> Iterator[None]:
    """For the while, the register holds a dithered bf16, if it held an f32 whose low half is about to be dropped."""
    place = step.place(role)
    word = place.load(U32, step.lanes)
    with when(holds_float(step, role)), when(drops_low_half(word)):
        place.store(_dithered(dither, word, step.active, BF16.fraction_bits))
    yield
    place.store(word)


def _ignores_low_half(step: WaveStep, role: str, evaluate: Callable[[], Int], word: U32) -> Bool:
    results = []
    for flipped in _LOW_HALF, _LOW_HALF + 1, 0:
        step.place(role).store(word ^ flipped)
        results.append(evaluate())
    low, high, plain = results
    return (low == plain).all() & (high != plain).all()


def with_truncation(step: WaveStep, dither: Dither, evaluate: Callable[[], Value]) -> Value:
    """Shifts, masks, permutes and packs can all truncate. Trying the instruction tells, whichever it is."""
    with ExitStack() as stack:
        for role in filter(step.is_vector, SOURCES):
            test = partial(_ignores_low_half, step, role, lambda: bits_of(evaluate()))
            stack.enter_context(truncating(step, dither, role, test))
        return evaluate()
