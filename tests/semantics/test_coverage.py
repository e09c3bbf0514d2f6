import pytest

from difftest.semantics.catalog import definitions
from difftest.semantics.registry import REASONS
from tools.coverage_table import PAGE, counts, families, refusals, updated

TARGETS = pytest.mark.parametrize("target", [group[0] for group in families()], ids=lambda target: target.name)


def test_the_page_is_current():
    page = PAGE.read_text()
    assert page.count("<!-- end -->") == 3
    assert updated(page) == page, "run python -m tools.coverage_table"


@TARGETS
def test_nearly_every_compute_opcode_executes(target):
    total, executing = counts(target)
    assert total > 1000
    assert executing >= 0.98 * total


@TARGETS
def test_the_rest_have_reasons(target):
    assert [name for name in refusals(target) if (name in REASONS) == (name in definitions())] == []
