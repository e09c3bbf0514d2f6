"""Makes the corpus's arrays with numpy, and builds the code object of its TensileLite library.

Run it after a change. Sources that a manifest fills with `iota` are not stored. gemm/ has a script of its own.
"""

from pathlib import Path

import ml_dtypes
import numpy as np

from difftest.workload.build import build

CORPUS = Path(__file__).parent
LIBRARY_SOURCE = CORPUS / "tensilelite/gemm.s"
LIBRARY_CODE = CORPUS / "tensilelite/library/TensileLibrary_gfx1250.co"


def iota(*shape: int, dtype: type = np.int32) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def gemm(folder: str, m: int, n: int, batch: int, k: int, alpha: float, beta: float) -> dict[str, np.ndarray]:
    """Matrices are column-major. Small integers keep every order of summation exact, and the files small."""
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-3, 4, (batch, *shape), np.int8) for shape in ((m, k), (n, k), (n, m)))
    d = alpha * np.einsum("bik,bjk->bji", a.astype(np.float64), b.astype(np.float64)) + beta * c
    made = {"a": a, "b": b, "d": d.astype(ml_dtypes.bfloat16).view(np.uint16)} | ({"c": c} if beta else {})
    return {f"{folder}/{name}": array for name, array in made.items()}


def arrays() -> dict[str, np.ndarray]:
    workgroup, wave, plane, row, column = np.indices((3, 4, 2, 2, 8), np.int32)
    is_loaded = np.indices((3, 4, 1)).sum(axis=0) % 2 == 0
    results = {
        "tdm-zero-extent": iota(3, 12, 256).sum(axis=1, dtype=np.int32),
        "tdm-zero-count": np.where(is_loaded, iota(3, 4, 32), -1),
        "tdm-stride-packing": plane * 0x12345 + row * 256 + (workgroup * 4 + wave) * 8 + column,
        "async-lds-offset": iota(3, 256),
        "lds-direct-base": iota(4, 128),
        "lds-direct-offset": iota(3, 256),
        "ds-transpose-lanes": iota(24, 4, 16, dtype=np.int16).transpose(0, 2, 1),
        "global-offset-unsigned": iota(3, 128)[:, ::-1],
        "hazards/tensor-wait": iota(2, 128)[:, ::-1],
        "hazards/async-refill": iota(4, 128).sum(axis=0, dtype=np.int32)[::-1],
        "hazards/early-barrier": iota(4, 128).sum(axis=0, dtype=np.int32)[::-1],
        "hazards/store-data": iota(128, 4) * np.array([[[1, 1, 1, 1]], [[1, 2, 1, 1]]], np.int32),
        "hazards/stale-cache": iota(128) * 2 + 1,
        "hazards/half-exec": iota(128),
        "hazards/lost-carry": iota(4, 128).sum(axis=0, dtype=np.int32),
        "hazards/bitop3": iota(3, 128) & ~0xFF,
    }
    return {
        **{f"{folder}/result": np.ascontiguousarray(result) for folder, result in results.items()},
        **gemm("tdm-address-space", 64, 64, 1, 512, alpha=1, beta=0),
        **gemm("tdm-iterate-bounds", 45, 37, 2, 203, alpha=2, beta=0.5),
    }


if __name__ == "__main__":
    for name, array in arrays().items():
        np.save(CORPUS / f"{name}.npy", array)
    LIBRARY_CODE.write_bytes(build(LIBRARY_SOURCE, "gfx1250"))
