"""Enable float64 temporarily. JAX's own context manager moved between versions."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def enable_float64(enabled: bool = True) -> Iterator[None]:
    was_enabled = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    jax.config.update("jax_enable_x64", enabled)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", was_enabled)
