"""The bench commands that hipBLASLt logs under HIPBLASLT_LOG_MASK=32, and rocBLAS under ROCBLAS_LAYER=2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.tensile.activation import default_activation_arguments
from difftest.workload.tensile.case import with_tuning
from difftest.workload.tensile.problem import GemmProblem, Size, Strides
from difftest.workload.tensile.solution import ProblemType, Solution
from difftest.workload.tensile.sources import rocblas
from difftest.workload.tensile.sources.captured import Captured

_TOOL = re.compile(r"(?:hipblaslt|rocblas)-bench")
_COMMAND = re.compile(rf"""({_TOOL.pattern})(?:\.exe)?["']?((?:\s+--?[A-Za-z])(?:(?!{_TOOL.pattern})[^;|&>#])*)""")
# Where two lines meet: before an option, or between an option and its value.
_WRAPPED = re.compile(r"\n--?[A-Za-z]|\s--?[A-Za-z]\w*\n(?!\S*bench)[\w.-]+\s+--?[A-Za-z]")
# Another tool's command, the rest of one that other output cut off, or a record of HIPBLASLT_LOG_MASK=64.
_LIKE_A_GEMM = re.compile(r"(?<!\S)(?:--size[mnk]|-[mnk] \d+ -[mnk]|--(?:trans|ld)\w+|--solution_index)\b|\bfunction: ")
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:\s+|=)(?!--?[A-Za-z])(\S+))?")

_SPELLINGS = {"sizem": "m", "sizen": "n", "sizek": "k", "r": "precision", "f": "function"}
_DEFAULT_SIZE = 128  # as hipblaslt-bench has it

_TYPES = {
    "f32_r": "Float", "f64_r": "Double", "f16_r": "Half", "bf16_r": "BFloat16", "i8_r": "Int8", "i32_r": "Int32",
    "f8_r": "Float8", "bf8_r": "BFloat8", "f8_fnuz_r": "Float8_fnuz", "bf8_fnuz_r": "BFloat8_fnuz",
    "f6_r": "Float6", "bf6_r": "BFloat6", "f4_r": "Float4", "f32_c": "ComplexFloat", "f64_c": "ComplexDouble",
}  # fmt: skip
_SCALE_MODES = {"0": "", "s": "Scalar", "1": "Scalar", "v": "Vector", "2": "Vector"}
_MX_MODES = {
    "3": (32, "E8"),
    "4": (16, "E8"),
    "5": (32, "Float8"),
    "6": (16, "Float8"),
    "7": (32, "E5M3"),
    "8": (16, "E5M3"),
}
_SCALE_FLAGS = {"scaleC": "scaleC", "scaleD": "scaleD", "scaleAlpha_vector": "scaleAlphaVec"}

_OF_EACH_MEMBER = {"m", "n", "k", *(f"{key}{tensor}" for key in ("ld", "stride_") for tensor in "abcde")}
_UNDERSTOOD = {
    *_OF_EACH_MEMBER, "batch_count", "alpha", "alphai", "beta", "betai", "transA", "transB", "precision",
    "compute_type", "scale_type",
    "bias_vector", "bias_type", "bias_source", "scaleA", "scaleB", *_SCALE_FLAGS, "gradient", "use_e", "aux_type",
    "amaxD", "activation_type", "activation_arg1", "activation_arg2", "c_equal_d", "splitk", "wgm", "solution_index",
    "grouped_gemm", "swizzleA", "swizzleB", "batch_mode", "bias_stride",
    *(f"{tensor}_type" for tensor in "abcd"),
}  # fmt: skip
_WITHOUT_EFFECT = {
    "api_method", "algo_method", "function", "iters", "i", "cold_iters", "j", "rotating", "flush", "use_gpu_timer",
    "initialization", "verify", "v", "print_kernel_info", "requested_solution", "workspace", "device", "any_stride",
}  # fmt: skip


@dataclass(frozen=True)
class BenchLine(Captured):
    options: tuple[tuple[str, str], ...]  # as hipblaslt-bench spells them
    tool: str

    @property
    def solution_index(self) -> int | None:
        with self.blaming():
            index = int(dict(self.options).get("solution_index", -1))
        return index if index >= 0 else None

    def suits(self, kind: ProblemType) -> bool:
        """Whether a solution of this type is for the call."""
        options = dict(self.options)
        types = [_TYPES.get(options.get(f"{name}_type", options.get("precision", "f16_r"))) for name in "abcd"]
        operations = [options.get(key, "N").upper() for key in ("transA", "transB")]
        # hipBLASLt logs T for a conjugate transpose too.
        tells_conjugates = kind.is_complex and (self.tool == rocblas.TOOL or self.solution_index is None)
        source = options.get("bias_source", "d").upper() if {"gradient", "bias_vector"} <= options.keys() else None
        return (
            types == [kind.a_type, kind.b_type, kind.c_type, kind.d_type]
            and [each != "N" for each in operations] == [kind.transposes_a, kind.transposes_b]
            and (not tells_conjugates or [each == "C" for each in operations] == [*map(kind.conjugates, "AB")])
            and (self._suits_rocblas(kind) if self.tool == rocblas.TOOL else not kind.is_classic)
            and ("xf32" in options.get("compute_type", "")) == (kind.f32_xdl_math_op != "Float")
            and [flag in options for flag in ("gradient", "use_e", "amaxD", "grouped_gemm")]
            == [kind.use_gradient, kind.use_e, kind.output_amax_d, kind.grouped_gemm]
            and all((f"swizzle{operand}" in options) == kind.swizzles(operand) for operand in "AB")
            and all(
                _MX_MODES.get(options.get(f"scale{operand}", ""))
                in (None, (kind.mx_block(operand), kind.mx_type(operand)))
                for operand in "AB"
            )
            and source in (None, kind.gradient_source)
            and _SCALE_MODES.get(options.get("scaleA", "0"), "") in ("", kind.use_scale_ab)
        )

    def _suits_rocblas(self, kind: ProblemType) -> bool:
        options = dict(self.options)
        with self.blaming():
            flags = int(options.get("flags", 0))
        return (
            _TYPES.get(options["compute_type"].removeprefix("x")) == kind.compute_type
            and ("pointer_arrays" in options) != kind.strided_batched
            and rocblas.flags_of(kind) == flags & rocblas.kernel_flags(kind)
        )

    def tuned(self, solution: Solution) -> Solution:
        options = dict(self.options)
        with self.blaming():
            splits = int(options.get("splitk", 0))
            if not 0 <= splits < 256:
                raise ValueError("--splitk must lie between 0 and 255")
            return with_tuning(solution, splits, int(options.get("wgm", 0)))

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        """A group repeats the sizes and strides for each member. The last of each serves the members that lack it."""
        options = dict(self.options)
        repeated = {key: [value for name, value in self.options if name == key] for key in _OF_EACH_MEMBER}
        count = max(map(len, repeated.values())) if "grouped_gemm" in options else 0
        members = [{key: each[at] for key, each in repeated.items() if at < len(each)} for at in range(count)] or [{}]
        return [self._problem(solution, options | member, seed + at) for at, member in enumerate(members)]

    def _problem(self, solution: Solution, options: dict[str, str], seed: int) -> GemmProblem:
        if unknown := sorted(
            options.keys()
            - _UNDERSTOOD
            - _WITHOUT_EFFECT
            - (rocblas.OWN_OPTIONS if self.tool == rocblas.TOOL else set())
        ):
            raise UnsupportedError(f"the {self.tool} option --{unknown[0]} is not supported")
        scale_modes = (*_SCALE_MODES, *_MX_MODES)
        for key, known in (("scaleA", scale_modes), ("scaleB", scale_modes), ("batch_mode", ("0",))):
            if options.get(key, "0") not in known:
                raise UnsupportedError(f"the {self.tool} option --{key} {options[key]} is not supported")

        def stride(key: str) -> int | None:
            if key in options and int(options[key]) < 0:
                raise BadInputError(f"--{key} is negative")
            return int(options[key]) if key in options else None

        def factor(key: str, default: float) -> complex:
            real, imaginary = float(options.get(key, default)), float(options.get(f"{key}i", 0))
            return complex(real, imaginary) if imaginary else real

        activation = options.get("activation_type", "none").lower()
        activation = "silu" if activation == "swish" else activation
        first, second = default_activation_arguments(activation)  # the log leaves them out
        scales = {name for name in ("scaleA", "scaleB") if _SCALE_MODES.get(options.get(name, "0"))}
        bias_type = _TYPES.get(options.get("bias_type", ""), solution.problem_type.d_type)
        m, n, k = (options.get(key, _DEFAULT_SIZE) for key in "mnk")
        with self.blaming():
            return GemmProblem(
                size=Size.parse(f"{m},{n},{options.get('batch_count', 1)},{k}"),
                alpha=factor("alpha", 1),
                beta=factor("beta", 0),
                strides=(
                    *(Strides(name.upper(), stride(f"ld{name}"), stride(f"stride_{name}")) for name in "abcde"),
                    Strides("bias", None, stride("bias_stride")),
                ),
                bias_type=bias_type if "bias_vector" in options else None,
                scales=frozenset(
                    scales | {name for flag, name in _SCALE_FLAGS.items() if options.get(flag, "0") != "0"}
                ),
                activation=f"d{activation}" if "gradient" in options and activation != "none" else activation,
                activation_arguments=(
                    float(options.get("activation_arg1", first)),
                    float(options.get("activation_arg2", second)),
                ),
                in_place="c_equal_d" in options,
                seed=seed,
            )


def read_bench_lines(path: Path, text: str) -> tuple[list[BenchLine], list[int]]:
    """A call that the application repeats is taken once. Also the lines that look like a GEMM, and are no call."""
    calls: dict[object, BenchLine] = {}
    unread = []
    for number, line in _whole_lines(text):
        for tool, command in (commands := _COMMAND.findall(line)):
            options = tuple((_SPELLINGS.get(key, key), value.strip("\"'")) for key, value in _OPTION.findall(command))
            keys = dict(options).keys()
            if keys & {"yaml", "data"}:  # its problems are in another file
                unread.append(number)
            elif not keys.isdisjoint(("help", "h", "version")):
                continue
            elif tool != rocblas.TOOL:
                calls.setdefault(options, BenchLine(path, number, options, tool))
            elif gemm := rocblas.as_hipblaslt_options(dict(options)):
                calls.setdefault(gemm, BenchLine(path, number, gemm, tool))
            else:
                unread.append(number)
        if not commands and _LIKE_A_GEMM.search(line):
            unread.append(number)
    return list(calls.values()), unread


def _whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """A command goes on after a backslash, and where a mail or an editor has wrapped it."""
    first, whole = 1, ""
    for number, line in enumerate(text.splitlines(), 1):
        if whole.endswith("\\") or (_TOOL.search(whole) and _WRAPPED.search(f"{whole}\n{line.strip()}")):
            whole = whole.removesuffix("\\") + " " + line.strip()
        else:
            yield first, whole
            first, whole = number, line.strip()
    yield first, whole
