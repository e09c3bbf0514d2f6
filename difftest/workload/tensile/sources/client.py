"""ClientParameters.ini, which TensileLite writes for its benchmark client."""

import itertools
import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.reach import Reach
from difftest.workload.tensile.activation import default_activation_arguments
from difftest.workload.tensile.case import RejectedError
from difftest.workload.tensile.defaults import default_factors
from difftest.workload.tensile.inputs import CONSTANT_MODES, RANDOM_MODES, RECORDED_D, dump_fits
from difftest.workload.tensile.library import LibraryFiles
from difftest.workload.tensile.predicates import activations
from difftest.workload.tensile.problem import GemmProblem, Size, Strides, tensors_of
from difftest.workload.tensile.solution import SCALES, ProblemType, Solution, element_type
from difftest.workload.tensile.sources.captured import Captured

SIGNATURE = re.compile(r"^[ \t]*library-file[ \t]*=", re.MULTILINE | re.IGNORECASE)
MAX_PROBLEMS = 1 << 20

_TENSORS = ("A", "B", "C", "E", "bias", *SCALES)
_DUMPED_INPUTS = ("A", "B", "C", "bias")
_INIT_KEYS = {name: f"init-{name.lower()}" for name in _TENSORS}
_INIT_KEYS |= {"MXSA": "init-mx-a", "MXSB": "init-mx-b", "Metadata": ""}  # we always prune at random
_Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class ClientRun(Captured):
    settings: _Settings  # with one value chosen for each key that repeats
    is_last: bool = False  # each run overwrites the dumps of the one before
    against_dump: bool = False

    def label(self, solution: Solution) -> str:
        settings = dict(self.settings)
        choices = [
            settings[key] for key in ("problem-size", "bias-type-args", "activation-enum-args") if key in settings
        ]
        choices += ["along N"] * (settings.get("factor-dim-args") == "1") + ["against tensor_D.bin"] * self.against_dump
        return f"{' '.join(choices)} ({super().label(solution)})"

    def arguments(self, solution: Solution, library: Path) -> list[str]:
        return [str(self.path), "--line", str(self.line)]

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        settings, kind = dict(self.settings), solution.problem_type
        with self.blaming():
            size = Size.parse(",".join(settings["problem-size"].split(",")[:4]))
            alpha, beta = default_factors(solution, size)
            activation = settings.get("activation-enum-args", "").lower() if kind.chooses_activation else ""
            activation = activation or activations(solution)[0]
            given = [float(value) for value in settings.get("activation-additional-args", "").split(",") if value]
            first, second, *_ = *given, *default_activation_arguments(activation)[len(given) :]
            bias_type = settings.get("bias-type-args") or (kind.bias_types or (kind.d_type,))[0]
            problem = GemmProblem(
                size=size,
                alpha=_factor(settings.get("init-alpha", "two"), alpha),
                beta=_factor(settings.get("init-beta", "two"), beta) if kind.use_beta else 0.0,
                strides=tuple(
                    _strides(name, settings, kind) for name in "ABCDE" if f"{name.lower()}-strides" in settings
                ),
                bias_type=bias_type if kind.use_bias else None,
                scales=kind.scales,
                along_n=settings.get("factor-dim-args") == "1",
                activation=activation,
                activation_arguments=(first, second),
                in_place=settings.get("c-equal-d", "").lower() in ("true", "1"),
                contents=tuple((name, settings.get(key, "random").lower()) for name, key in _INIT_KEYS.items()),
                seed=seed,
            )
            return [self._with_dumps(solution, problem) if self.is_last else problem]

    def _with_dumps(self, solution: Solution, problem: GemmProblem) -> GemmProblem:
        tensors = tensors_of(solution.problem_type, problem)
        contents = dict(problem.contents)
        for name in (*_DUMPED_INPUTS, *(["D"] if self.against_dump else [])):
            dump = _dump(self.path, name)
            if name in tensors and dump.is_file():
                if name == solution.problem_type.sparse_operand or element_type(tensors[name].type_name).packed_bits:
                    raise UnsupportedError(f"{dump.name}: a dump of a sparse, 4-bit or 6-bit tensor is not supported")
                if not dump_fits(dump.stat().st_size, tensors[name]):
                    raise BadInputError(f"{dump} is not from this problem, the file's last: its size differs")
                contents[RECORDED_D if name == "D" else name] = dump
        read = {name for name in tensors if name in contents and (name != "C" or problem.beta)}
        read -= {"bias" if solution.problem_type.use_gradient else "E"}
        if self.against_dump and (unknown := sorted(name for name in read if contents[name] in RANDOM_MODES)):
            raise RejectedError(f"tensor_D.bin comes from random values of {', '.join(unknown)} that were not dumped")
        return replace(problem, contents=tuple(contents.items()))


def read_client_parameters(path: Path, text: str) -> tuple[LibraryFiles, list[ClientRun]]:
    values: dict[str, list[str]] = {}
    problems: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(text.splitlines(), 1):
        key, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        key = key.lower()
        if key.startswith((";", "[")) or not (key or equals):
            continue
        if not equals:
            raise BadInputError(f"{path}:{number}: a line must be KEY=VALUE, or a comment that starts with #")
        if key == "problem-size":
            problems.append((number, {key: value}))
        elif key.endswith("-strides") and problems:
            problems[-1][1][key] = value
        else:
            values.setdefault(key, []).append(value)
    if "library-file" not in values:
        raise BadInputError(f"{path} has no library-file line")
    if not problems:
        raise BadInputError(f"{path} has no problem-size line")
    files = LibraryFiles(
        _relocate(values["library-file"][-1], path),
        tuple(_relocate(name, path) for name in values.get("code-object", [])),
        tuple(dump for name in (*_DUMPED_INPUTS, "D") if (dump := _dump(path, name)).is_file()),
    )
    varied = [key for key in ("bias-type-args", "activation-enum-args", "factor-dim-args") if key in values]
    if (total := len(problems) * math.prod(len(set(values[key])) for key in varied)) > MAX_PROBLEMS:
        raise BadInputError(f"{path} describes {total:,} problems; the limit is {MAX_PROBLEMS:,}")
    common = {key: each[-1] for key, each in values.items()}
    runs = [
        ClientRun(path, line, tuple((common | own | dict(zip(varied, choice, strict=True))).items()))
        for line, own in problems
        for choice in itertools.product(*(dict.fromkeys(values[key]) for key in varied))
    ]
    runs[-1] = replace(runs[-1], is_last=True)
    if _dump(path, "D").is_file():
        runs.append(replace(runs[-1], against_dump=True))
    return files, runs


def _dump(ini: Path, tensor: str) -> Path:
    return Reach.around(ini.parent).checked(ini.with_name(f"tensor_{tensor}.bin"))


def _relocate(written: str, ini: Path) -> Path:
    """The paths are those of the machine that made the file. The longest tail that exists beside it will do."""
    parts = PureWindowsPath(written).parts  # splits at either kind of slash
    tails = (Path(*parts[start:]) for start in range(1, len(parts)))
    for candidate in (ini.parent / written, *(ini.parent / tail for tail in tails)):
        if os.path.isfile(candidate):  # noqa: PTH113 (pathlib raises if the name is too long here)
            return candidate
    raise BadInputError(f"{ini} names {written}, which is neither there nor beside it; copy its library folder too")


def _factor(mode: str, random_value: float) -> float:
    if mode.lower() not in (*CONSTANT_MODES, *RANDOM_MODES):
        raise UnsupportedError(f"the init mode {mode} is not supported for alpha and beta")
    return CONSTANT_MODES.get(mode.lower(), random_value)


def _strides(name: str, settings: dict[str, str], kind: ProblemType) -> Strides:
    first, leading, batch, *_ = *map(int, settings[f"{name.lower()}-strides"].split(",")), -1, -1
    if first not in (-1, 1):
        raise UnsupportedError("a stride on the first index is not supported")
    if name == kind.sparse_operand:  # the file gives the dense tensor's, from which the host derives these
        leading, batch = -1 if kind.is_k_major(name) else leading, 0 if batch == 0 else -1
    return Strides(name, leading if leading >= 0 else None, batch if batch >= 0 else None)
