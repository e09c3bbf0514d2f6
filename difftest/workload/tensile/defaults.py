"""The problems that a solution is given when nobody says which."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from difftest.workload.dtypes import is_float
from difftest.workload.tensile.activation import ACTIVATIONS, default_activation_arguments, has_known_code
from difftest.workload.tensile.case import GemmRequest
from difftest.workload.tensile.predicates import activations, fit, suited
from difftest.workload.tensile.problem import GemmProblem, Size
from difftest.workload.tensile.solution import Solution, element_type

PLAIN, LINEAR = "plain", "linear"
DEFAULT_SHAPES = ("ragged", "whole", "small", "further")
SHAPES = (*DEFAULT_SHAPES, "exhaustive")
_SERIES = ("exhaustive", "further")
EPILOGUES = (PLAIN, LINEAR, *(name for name in ACTIVATIONS if name != "none"))


@dataclass(frozen=True)
class Recipe(GemmRequest):
    """A problem in terms that suit any solution, and that the command line can spell."""

    size: Size
    epilogue: str = LINEAR  # plain is A B alone; linear adds alpha, beta, bias and scales; an activation follows those
    padding: int = 0
    beta: float | None = None  # in place of the epilogue's

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        kind = solution.problem_type
        plain = self.epilogue == PLAIN
        activation = self.epilogue if self.epilogue in ACTIVATIONS else _least_activation(solution)
        bias_types = kind.bias_types or (kind.d_type,)
        takes_bias = kind.use_bias and (kind.use_gradient or not plain)
        alpha, beta = (1.0, 0.0) if plain else default_factors(solution, self.size)
        problem = GemmProblem(
            size=self.size,
            alpha=alpha,
            beta=beta if self.beta is None else self.beta,
            padding=self.padding,
            bias_type=bias_types[(solution.index + seed) % len(bias_types)] if takes_bias else None,
            scales=frozenset() if plain else kind.scales,
            along_n=3 in (kind.use_bias, kind.use_scale_alpha_vec) and (solution.index + seed) % 2 == 1,
            activation=activation,
            activation_arguments=default_activation_arguments(activation),
            seed=seed,
        )
        return [suited(solution, problem)]

    def label(self, solution: Solution) -> str:
        words = [str(self.size), *[self.epilogue] * (self.epilogue != LINEAR)]
        return " ".join(words if self.beta is None else [*words, f"beta {self.beta:g}"])

    def arguments(self, solution: Solution, library: Path) -> list[str]:
        arguments = [str(library), "--size", str(self.size)]
        arguments += ["--epilogue", self.epilogue] if self.epilogue != LINEAR else []
        arguments += [] if self.beta is None else [f"--beta={self.beta:.15g}"]
        return arguments + (["--padding", str(self.padding)] if self.padding else [])


@dataclass(frozen=True)
class TileShape(GemmRequest):
    """A size that is chosen for each solution, from its tile."""

    name: str
    epilogue: str | None = None  # these override the shape's own
    padding: int | None = None
    beta: float | None = None

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        return self._recipe(solution).problems_for(solution, seed)

    def label(self, solution: Solution) -> str:
        return self._recipe(solution).label(solution)

    def arguments(self, solution: Solution, library: Path) -> list[str]:
        return self._recipe(solution).arguments(solution, library)

    def _recipe(self, solution: Solution) -> Recipe:
        return self._overridden(_default_recipe(solution, self.name))

    def _overridden(self, recipe: Recipe) -> Recipe:
        padding = recipe.padding if self.padding is None else self.padding
        beta = recipe.beta if self.beta is None else self.beta
        return Recipe(recipe.size, self.epilogue or recipe.epilogue, padding, beta)


@dataclass(frozen=True)
class Series(TileShape):
    """Many sizes, which whoever runs them may cut short. As a single request, it is the first."""

    before: tuple[TileShape, ...] = ()  # these run first, and the series need not reach what they do

    @property
    def is_exhaustive(self) -> bool:
        return self.name == "exhaustive"

    def recipes(self, solution: Solution) -> Iterator[Recipe]:
        seen = set()
        for recipe in map(self._overridden, _further_recipes(solution)):
            if recipe not in seen:
                seen.add(recipe)
                yield recipe

    def _recipe(self, solution: Solution) -> Recipe:
        return next(self.recipes(solution))


def shapes_named(
    names: Collection[str], epilogue: str | None, padding: int | None, beta: float | None
) -> list[TileShape]:
    """A series takes in the other shapes."""
    fixed = [TileShape(name, epilogue, padding, beta) for name in dict.fromkeys(names) if name not in _SERIES]
    series = [Series(name, epilogue, padding, beta, tuple(fixed)) for name in _SERIES if name in names]
    return [*series[:1]] or fixed


@lru_cache(maxsize=2)
def _default_recipe(solution: Solution, shape: str) -> Recipe:
    mapping = solution.size_mapping
    tile_m, tile_n, _ = mapping.macro_tile
    one_iteration = mapping.depth_u * mapping.splits
    if shape == "ragged":
        # A whole tile and three edges. Two iterations go to prefetching, and the main loop may be unrolled twice.
        size = Size(tile_m + (tile_m // 2 | 1), tile_n + (tile_n // 4 | 1), 1, 4 * one_iteration + mapping.depth_u - 3)
        if fit(solution, size).k % mapping.depth_u == 0:  # rounding K up would leave no tail
            size = size._replace(k=4 * one_iteration + mapping.depth_u // 2)
        return Recipe(fit(solution, size), LINEAR, padding=3)
    if shape == "whole":
        # With no edge, tail or epilogue, kernels take a separate fast path.
        return Recipe(fit(solution, Size(tile_m, tile_n, 2, 3 * one_iteration)), PLAIN)
    known = _known_activations(solution)
    size = Size(tile_m // 2 + 3, tile_n // 2 + 1, 3, mapping.depth_u // 2 + 1)
    return Recipe(fit(solution, size), known[solution.index % len(known)] if known else LINEAR, padding=1)


def _further_recipes(solution: Solution) -> Iterator[Recipe]:
    """Each differs from the last in all that kernels have code of its own for, so that few reach most of it.

    That is the activation, whether beta is 0, what M and N leave over a tile, and K's iterations and tail.
    """
    mapping = solution.size_mapping
    tile_m, tile_n, _ = mapping.macro_tile
    epilogues = [*sorted(_known_activations(solution), key=lambda name: ACTIVATIONS[name].exact), LINEAR]
    for turn in range(max(tile_m, tile_n, 2 * len(epilogues))):
        m, n, tail = _spread(turn, tile_m), _spread(turn + 1, tile_n), _spread(turn + 2, mapping.depth_u)
        size = Size(tile_m + m, tile_n + n, 1, (turn + 1) % 3 * mapping.depth_u * mapping.splits + tail)
        lap, place = divmod(turn, len(epilogues))
        yield Recipe(fit(solution, size), epilogues[place], beta=None if lap % 2 else 0)  # the other shapes lack 0


def _spread(turn: int, extent: int) -> int:
    """From 1 to `extent`. Each turn lies far from the last few, and leaves another remainder by a power of two."""
    step = next(step for step in itertools.count(3 * extent // 8 | 1, 2) if math.gcd(step, extent) == 1)
    return turn * step % extent + 1


def _known_activations(solution: Solution) -> list[str]:
    return [name for name in activations(solution) if name != "none" and has_known_code(name, solution.problem_type)]


def default_factors(solution: Solution, size: Size) -> tuple[float, float]:
    """Alpha brings the sum near the size of C and the bias, so that a narrow D shows all three."""
    kind = solution.problem_type
    if not is_float(element_type(kind.compute_type).dtype):
        return -2.0 if kind.d_type != "Int8" else -1.0, 3.0 * kind.use_beta
    typical_product = 1 if is_float(element_type(kind.a_type).dtype) or kind.d_type == "Int8" else 16
    return -(2.0 ** -(size.k.bit_length() // 2)) / typical_product, 0.5 * kind.use_beta


def _least_activation(solution: Solution) -> str:
    offered = activations(solution)
    return "none" if "none" in offered else offered[0]
