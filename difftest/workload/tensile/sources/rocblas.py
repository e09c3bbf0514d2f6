"""How rocblas-bench differs from hipblaslt-bench."""

import re

from difftest.workload.tensile.solution import ProblemType

TOOL = "rocblas-bench"
OWN_OPTIONS = {"flags", "pointer_arrays"}

_GEMM = re.compile(r"gemm(?P<batches>_batched|_strided_batched)?(?P<ex>_ex)?")
_SPELLINGS = {"transposeA": "transA", "transposeB": "transB"}
_SHORT_TYPES = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}
_WITHOUT_EFFECT = {"algo", "math_mode", "api", "atomics_allowed", "atomics_not_allowed", "outofplace"}
_FP16_ALT_IMPL, _FP16_ALT_IMPL_ROUND, _STOCHASTIC_ROUNDING = 0x4, 0x10, 0x20
_RESERVED_INDICES = 10


def as_hipblaslt_options(given: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """Empty for a function that is not a GEMM."""
    function = _GEMM.fullmatch(given.get("function", ""))
    if not function:
        return ()
    options = {_SPELLINGS.get(key, key): value for key, value in given.items() if key not in _WITHOUT_EFFECT}
    precision = options.get("precision", "f32_r")
    options["precision"] = _SHORT_TYPES.get(precision, precision)
    options.setdefault("compute_type", options["precision"])
    if given.get("math_mode") == "1" and options["compute_type"] == "f32_r":
        options["compute_type"] = "xf32_r"
    if function["batches"] == "_batched":
        options["pointer_arrays"] = ""
    if not function["ex"]:  # these update C in place
        options |= {"c_equal_d": ""} | {
            f"{key}d": options[f"{key}c"] for key in ("ld", "stride_") if f"{key}c" in options
        }
    index = options.pop("solution_index", "0")
    if given.get("algo") == "1":
        options["solution_index"] = str(library_index(int(index))) if re.fullmatch(r"-?\d{1,10}", index) else index
    return tuple(options.items())


def library_index(index: int) -> int:
    """rocBLAS counts from 1. Since ROCm 7, it counts downwards for classic Tensile. Negative where it names none."""
    return index - 1 if index > 0 else -index - _RESERVED_INDICES - 1


def flags_of(kind: ProblemType) -> int:
    """Those with which a call asks for this type of solution."""
    return (
        _FP16_ALT_IMPL * kind.fp16_alt_impl
        | _FP16_ALT_IMPL_ROUND * kind.fp16_alt_impl_round
        | _STOCHASTIC_ROUNDING * kind.stochastic_rounding
    )


def kernel_flags(kind: ProblemType) -> int:
    """Those that choose between kernels of these types."""
    is_widened_f16 = (kind.a_type, kind.compute_type) == ("Half", "Float")
    return _STOCHASTIC_ROUNDING | (_FP16_ALT_IMPL | _FP16_ALT_IMPL_ROUND) * is_widened_f16
