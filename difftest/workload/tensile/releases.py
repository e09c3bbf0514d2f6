"""Brings the solutions of every release to one form."""

from msgspec import structs

from difftest.workload.tensile.solution import ProblemType, Solution


def in_common_form(solution: Solution) -> Solution:
    if solution.problem_type.compute_type:
        return solution
    conditions = {predicate.type for predicate in solution.predicates}
    kind = structs.replace(
        solution.problem_type,
        compute_type=_classic_compute_type(solution.problem_type),
        is_classic=True,
        fp16_alt_impl="Fp16AltImpl" in conditions,
        fp16_alt_impl_round="Fp16AltImplRound" in conditions,
    )
    return structs.replace(solution, problem_type=kind)


def _classic_compute_type(kind: ProblemType) -> str:
    return "Float" if kind.high_precision_accumulate and kind.d_type != "Int32" else kind.d_type
