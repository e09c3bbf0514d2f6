"""What a test needs: expected outputs, and an assertion."""

import numpy as np
from numpy.typing import ArrayLike

from difftest.errors import BadInputError
from difftest.report.formats import render
from difftest.report.verdict import Verdict
from difftest.workload.arrays import converted
from difftest.workload.fill import poisoned
from difftest.workload.model import Expectation, Workload
from difftest.workload.tolerance import Tolerance
from difftest.workload.triton.dlpack import shared_array


def expect(
    workload: Workload,
    buffer: str,
    values: ArrayLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    exact: bool = False,
    poison: bool = True,
) -> None:
    """Gives a buffer its expected contents, as `expect` does in a manifest.

    The kernel finds poison in the buffer, so that a lost store shows. Turn that off if the kernel also reads it.
    The poison never reaches the caller's array.
    """
    if buffer not in workload.buffers:
        raise BadInputError(f"there is no buffer {buffer!r}; the buffers are {', '.join(workload.buffers) or 'none'}")
    chosen = workload.buffers[buffer]
    given = np.array(shared_array(values) if hasattr(values, "__dlpack__") else values, order="C")
    if given.shape != chosen.data.shape:
        raise BadInputError(
            f"{buffer} has the shape {chosen.data.shape} as it lies in memory, but the values have {given.shape}"
        )
    expected = converted(given, chosen.data.dtype, "the expectation", rounding=True)
    chosen.expect = Expectation(expected, Tolerance.chosen(expected, rtol, atol, exact))
    if chosen.stands_for is not None:
        chosen.data, chosen.stands_for, chosen.last_run, chosen.unwritten = chosen.stands_for, None, None, False
    if poison:
        chosen.stands_for, chosen.data = chosen.data, poisoned(expected.dtype, expected.shape, chosen.expect)
        chosen.last_run, chosen.unwritten = None, True


def assert_agrees(verdict: Verdict) -> None:
    """Fails with the report as its message. A run with nothing to check does not agree."""
    __tracebackhide__ = True
    if not verdict:
        raise AssertionError(render(verdict))
