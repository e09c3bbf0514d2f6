"""The dispatch of a hand-written kernel, whose `customKernel` lists its arguments by meaning and gives its grid."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from difftest.errors import UnsupportedError
from difftest.workload.model import Dim3, Dispatch, Structure
from difftest.workload.tensile.call import Call, Field, word
from difftest.workload.tensile.gemm import argument_values, header_words
from difftest.workload.tensile.solution import SCALES, CustomKernel

# Each meaning, with the name that a generated kernel has for it.
_NAMES = {
    **{f"SizeFree{axis}": f"SizesFree{axis}" for axis in range(3)},
    **{f"Stride{name}{axis}": f"stride{name}{axis}" for name in "ABCD" for axis in (0, 1)},
    **{f"Address{name}": name for name in "ABCDE"},
    **{f"BatchOffset{name}": f"batchOffset{name}" for name in "ABCD"},
    **{name: name for name in (scale.replace("scale", "AddressScale") for scale in SCALES)},
    **{name: name for name in ("StrideE0", "StrideE1", "StrideBias", "AddressFlags", "Synchronizer", "GSUSync")},
    **{name: name for name in ("ItersPerTile", "MagicNumberItersPerTile", "MagicShiftItersPerTile", "TotalIters")},
    **{name: name for name in ("SKItersPerWG", "PersistentGrid", "ESMRuntimeSupported", "RNDSeed")},
    "SizeSum": "SizesSum0", "Alpha": "alpha", "Beta": "beta", "AddressWorkspace": "AddressWS", "AddressTD": "dstD",
    "AddressBias": "bias", "BiasType": "biasType", "FactorDim": "factorDim", "ActivationTypeArg": "activationType",
    "SKGrid": "skGrid", "SKTilesAndSplit": "skTiles",
}  # fmt: skip
_WIDE_INTEGERS = ("int64", "uint64")
_TYPES = ("int32", "uint32", *_WIDE_INTEGERS, "float32", "float64", "address")


class _CustomArgument(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: str
    semantic: str
    padding: int = 0
    index: int = 0


def custom_dispatch(call: Call, custom: CustomKernel) -> Dispatch:
    arguments = msgspec.convert(custom.args, list[_CustomArgument])
    x, y, z = _grid(call, custom)
    if call.solution.internal_args_support.version and any(each.semantic == "NumWorkGroups" for each in arguments):
        x, y, z = x * y * z, 1, 1
    values = _values(call, header_words(call, 1, x), arguments)
    args = [Structure([_field(each, values) for each in arguments], whole_segment=True)]
    return Dispatch(call.library.kernel(call.solution), (x, y, z), msgspec.convert(custom.threads, Dim3), args)


def _grid(call: Call, custom: CustomKernel) -> Dim3:
    mapping, (x, y, batch) = call.solution.size_mapping, call.tiles
    if msgspec.convert(custom.macrotile, Dim3)[:2] != mapping.macro_tile[:2]:
        raise UnsupportedError("a customKernel whose tile is not the solution's is not supported")
    extents = {"One": 1, "TilesX": x, "TilesY": y, "Batch": batch, "TilesXY": x * y, "TilesXYBatch": x * y * batch}
    extents |= {"TilesYGSU": y, "TilesXYBatchGSU": math.prod(call.tiles), "ComputeUnits": call.assumed_compute_units}
    if mapping.stream_k:
        extents |= dict.fromkeys(("PersistentGrid", "PersistentNoBatch", "StreamKNoBatch"), call.persistent_workgroups)
        extents |= dict.fromkeys(("PersistentWithBatch", "StreamKWithBatch"), call.persistent_workgroups * batch)
    rules = msgspec.convert(custom.grid, tuple[str, str, str])
    if unknown := [rule for rule in rules if rule not in extents]:
        raise UnsupportedError(f"the customKernel grid {unknown[0]} is not supported")
    return extents[rules[0]], extents[rules[1]], extents[rules[2]]


def _values(call: Call, header: list[bytes], arguments: list[_CustomArgument]) -> dict[str, Any]:
    named = argument_values(call)
    values = {meaning: named[name] for meaning, name in _NAMES.items() if name in named}
    for name in "ABCD":
        values[f"Stride{name}0Bytes"] = word(call.tensors[name].leading * call.tensors[name].dtype.itemsize)
    values |= {f"ActivationArg{place}": value for place, value in enumerate(call.activation_arguments())}
    values |= {"ConstantZero": word(0), "ConstantOne": word(1), "GemmCount": word(1), "GemmInfo": header[0]}
    values["ComputeUnits"] = word(call.assumed_compute_units)
    later = dict(zip(("InternalArgs1", "NumWorkGroups"), header[2:], strict=False))
    if any(each.semantic == "InternalArgs" for each in arguments):  # it brings the words that follow it
        return values | {"InternalArgs": b"".join(header[1:]), "InternalArgs1": b"", "NumWorkGroups": b""}
    return values | later


def _field(argument: _CustomArgument, values: dict[str, Field | Callable[[], Field]]) -> Field:
    meaning = argument.semantic + (str(argument.index) if argument.semantic == "ActivationArg" else "")
    if meaning not in values or argument.type not in _TYPES:
        raise UnsupportedError(f"the customKernel argument {argument.type} {meaning} is not supported")
    if argument.padding:
        raise UnsupportedError("padding between the arguments of a customKernel is not supported")
    value = values[meaning]
    value = value() if callable(value) else value
    if isinstance(value, bytes) and len(value) == 4 and argument.type in _WIDE_INTEGERS:
        return value + bytes(4)
    return value
