"""Makes GEMM calls through rocBLAS or hipBLASLt, each on a given solution. It needs only the standard library.

It reads the calls from a JSON file. Before each it prints a line with the addresses of the buffers, and after it a line
with the status. TENSILE_DB=0x40 puts the launches in between.
"""

import ctypes
import json
import sys
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

MARK = "@driver"
_WORKSPACE_BYTES = 1 << 28
_BY_INDEX = 1
_GROUPED_GEMM = "_ZN13hipblaslt_ext11GroupedGemmC1EPvRSt6vectorIP27hipblasLtMatmulDescOpaque_tSaIS4_EERS2_IS1_SaIS1_EESA_RS2_IP29hipblasLtMatrixLayoutOpaque_tSaISC_EESA_SF_SA_SA_SF_SA_SF_"  # noqa: E501
_SET_WORKSPACE = "_ZN13hipblaslt_ext12GemmInstance20setMaxWorkspaceBytesEm"
_INITIALIZE = "_ZN13hipblaslt_ext12GemmInstance10initializeERK22_hipblasLtMatmulAlgo_tPvbP12ihipStream_t"
_RUN = "_ZN13hipblaslt_ext12GemmInstance3runEP12ihipStream_tP11ihipEvent_tS4_"
_ALGOS_FROM_INDEX = (
    "_ZN13hipblaslt_ext17getAlgosFromIndexEPvRSt6vectorIiSaIiEERS1_I33_hipblasLtMatmulHeuristicResult_tSaIS5_EE"
)

Json = dict[str, Any]
library = cache(ctypes.CDLL)
_alive: list[object] = []  # what a C++ vector points to


def made(function: Any, *arguments: Any) -> c_void_p:
    """For a function that returns an object through its first argument."""
    result = c_void_p()
    if status := function(byref(result), *arguments):
        raise RuntimeError(f"{function.__name__} returned {status}")
    return result


@cache
def handle(name: str, create: str) -> c_void_p:
    return made(getattr(library(name), create))


def rocblas_gemm(members: list[Json], at: dict[str, c_void_p]) -> int:
    (call,), api = members, library("librocblas.so.5")
    context = handle("librocblas.so.5", "rocblas_create_handle")
    api.rocblas_set_atomics_mode(context, 1)
    api.rocblas_set_math_mode(context, call["math_mode"])

    def matrix(name: str) -> list[Any]:
        kind, _, _, leading, stride = call["matrices"][name]
        return [at[name], kind, leading, c_int64(stride)] if call["strided"] else [at[f"batch{name}"], kind, leading]

    m, n, batch, k = call["size"]
    alpha, beta = (bytes.fromhex(call[name]) for name in ("alpha", "beta"))
    gemm = "rocblas_gemm_strided_batched_ex" if call["strided"] else "rocblas_gemm_batched_ex"
    operands = alpha, *matrix("A"), *matrix("B"), beta, *matrix("C"), *matrix("D")
    problem = context, *call["operations"], m, n, k, *operands, batch, call["compute"], _BY_INDEX
    # rocBLAS knows a solution's code object only once it has listed the solution.
    getattr(api, f"{gemm}_get_solutions")(*problem, call["flags"], None, byref(c_int32()))
    return int(getattr(api, gemm)(*problem, call["index"], call["flags"]))


def hipblaslt_gemm(members: list[Json], at: dict[str, c_void_p]) -> int:
    api, context = library("libhipblaslt.so.1"), handle("libhipblaslt.so.1", "hipblasLtCreate")
    found = vector([])
    status = getattr(api, _ALGOS_FROM_INDEX)(context, vector([c_int32(members[0]["index"])]), found)
    if status or not found[0]:
        return int(status or -1)
    algorithm, workspace = c_void_p(found[0]), (at["workspace"], c_size_t(_WORKSPACE_BYTES))
    operands = [hipblaslt_operands(member, at) for member in members]
    if len(members) == 1:
        return int(api.hipblasLtMatmul(context, *operands[0], algorithm, *workspace, None))
    group = ctypes.create_string_buffer(1 << 12)
    getattr(api, _GROUPED_GEMM)(group, context, *(vector(list(each)) for each in zip(*operands, strict=True)))
    getattr(api, _SET_WORKSPACE)(group, workspace[1])
    status = getattr(api, _INITIALIZE)(group, algorithm, workspace[0], False, None)
    return int(status or getattr(api, _RUN)(group, None, None, None))


def hipblaslt_operands(call: Json, at: dict[str, c_void_p]) -> list[c_void_p]:
    api = library("libhipblaslt.so.1")
    description = made(api.hipblasLtMatmulDescCreate, call["compute"], call["scale_type"])
    for attribute, size, value in call["attributes"]:
        data = (at[value].value or 0 if isinstance(value, str) else value).to_bytes(size, "little")
        api.hipblasLtMatmulDescSetAttribute(description, attribute, data, c_size_t(size))

    def matrix(name: str) -> list[c_void_p]:
        kind, *extents, stride = call["matrices"][name]
        layout = made(api.hipblasLtMatrixLayoutCreate, kind, *map(c_int64, extents))
        for attribute, value in enumerate((c_int32(call["size"][2]), c_int64(stride))):
            api.hipblasLtMatrixLayoutSetAttribute(layout, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
        return [at[name + call["suffix"]], layout]

    _alive.extend(factors := [ctypes.create_string_buffer(bytes.fromhex(call[name]), 16) for name in ("alpha", "beta")])
    alpha, beta = (ctypes.cast(factor, c_void_p) for factor in factors)
    alpha = at.get("scaleAlphaVec" + call["suffix"], alpha)
    return [description, alpha, *matrix("A"), *matrix("B"), beta, *matrix("C"), *matrix("D")]


def vector(items: list[Any]) -> Any:
    """A std::vector: the start, the end, and the end of its storage."""
    if not items:
        return (c_void_p * 3)()
    _alive.append(array := (type(items[0]) * len(items))(*items))
    end = ctypes.addressof(array) + ctypes.sizeof(array)
    return (c_void_p * 3)(ctypes.addressof(array), end, end)


def say(*words: object) -> None:
    library("libc.so.6").fflush(None)
    print(f"\n{MARK}", *words, flush=True)


def main(path: str, first: str) -> None:
    hip = library("libamdhip64.so.7")
    workspace = made(hip.hipMalloc, c_size_t(_WORKSPACE_BYTES))
    for call in json.loads(Path(path).read_text())[int(first) :]:
        # Host memory, because rocBLAS logs a pointer to 8-bit integers as the string that it points to.
        at = {name: made(hip.hipHostMalloc, c_size_t(max(size, 1)), 0) for name, size in call["buffers"].items()}
        for name, size in call["buffers"].items():
            pointers = (
                ((at[to].value or 0) + offset).to_bytes(8, "little") for to, offset in call["tables"].get(name, ())
            )
            ctypes.memmove(at[name], b"".join(pointers).ljust(size, b"\0"), size)
        say(json.dumps({name: pointer.value for name, pointer in at.items()}))
        gemm = rocblas_gemm if call["is_classic"] else hipblaslt_gemm
        status = gemm(call["members"], at | {"workspace": workspace})
        say(status or hip.hipDeviceSynchronize())
        for pointer in at.values():
            hip.hipHostFree(pointer)


if __name__ == "__main__":
    main(*sys.argv[1:])
