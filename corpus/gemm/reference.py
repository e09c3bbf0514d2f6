"""Makes this folder's arrays with numpy. Small integers keep every order of summation exact."""

from pathlib import Path

import numpy as np


def arrays() -> dict[str, np.ndarray]:
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 96)).astype(np.float16)
    return {"a": a, "b": b, "c": a.astype(np.float32) @ b.astype(np.float32).T}


if __name__ == "__main__":
    for name, array in arrays().items():
        np.save(Path(__file__).with_name(f"{name}.npy"), array)
