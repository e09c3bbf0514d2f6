import weakref

import difftest
from difftest.machine.dialect import Dialect
from difftest.machine.translator import translation_of
from difftest.sweep import solutions
from difftest.workload.tensile.sources.plan import Selection
from tests.sources import shared_folder


def test_a_sweep_frees_what_it_learned_of_an_earlier_target(monkeypatch):
    made, construct = [], Dialect.__init__

    def noted(self, context):
        made.append((context.configuration.target.name, weakref.ref(self)))
        construct(self, context)

    monkeypatch.setattr(Dialect, "__init__", noted)
    monkeypatch.setattr(solutions, "_MOST_OF_OTHER_TARGETS", 0)
    for target in "gfx90a", "gfx1100", "gfx90a", "gfx1100":
        translation_of.cache_clear()  # the last few kernels stay
        library = min((shared_folder() / "data/hipblaslt" / target).glob("*HH*.dat"))
        verdict = difftest.replay([library], Selection(sample=1, shapes=["ragged"]))
        assert (verdict.verdict, verdict.cases.passed) == ("agree", 1)
    assert {name for name, _ in made} == {"gfx90a", "gfx1100"}
    assert {name for name, dialect in made if dialect()} == {"gfx1100"}
