"""PyTorch on the device that JAX runs on."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
import scipy.sparse
import torch


@cache
def get_device() -> torch.device:
    platform = jax.default_backend()
    if platform == "cpu":
        return torch.device("cpu")
    if platform == "gpu" and torch.cuda.is_available():
        return torch.device("cuda")
    raise ValueError(
        f"JAX runs on a {platform.upper()}, which PyTorch does not support. Install another build, "
        "or set JAX_PLATFORMS=cpu."
    )


def match_jax_precision() -> None:
    """Multiply in full float32, and flush subnormal numbers, which are slow, to zero as XLA does.

    Call this first, so that PyTorch's threads inherit the latter.
    """
    torch.set_float32_matmul_precision("highest")
    if get_device().type == "cpu":
        torch.set_flush_denormal(True)


def release_memory() -> None:
    jax.clear_caches()
    torch.cuda.empty_cache()


def to_tensor(array: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    return torch.tensor(np.asarray(array), dtype=dtype, device=get_device())


def to_csr(matrix: Any) -> torch.Tensor:
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float32)
    matrix.sort_indices()
    offsets, columns = to_tensor(matrix.indptr, torch.int32), to_tensor(matrix.indices, torch.int32)
    values = to_tensor(matrix.data)
    return torch.sparse_csr_tensor(offsets, columns, values, matrix.shape, device=get_device())


def to_numpy(x: Any) -> np.ndarray:
    """Copy a JAX array or a PyTorch tensor to the host."""
    return x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else np.asarray(x)


def make_synchronous(call: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap `call` so that it returns only when the device has finished."""

    def call_and_synchronize() -> Any:
        output = call()
        if get_device().type == "cuda":
            torch.cuda.synchronize()
        return output

    return call_and_synchronize
