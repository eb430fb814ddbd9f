"""The peak bandwidth and FLOP rate of this machine, and the fraction that a solve reaches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.common import measure
from migraph.utils.arrays import matmul

FRACTION_COLUMNS = "% of bandwidth", "% of matmul"
ROUNDS = 3  # The fastest is used, since a slow round would inflate every fraction.


class HardwareLimits(NamedTuple):
    bytes_per_second: float
    flops_per_second: float

    def __str__(self) -> str:
        return f"{self.bytes_per_second / 1e9:.0f} GB/s, {self.flops_per_second / 1e9:.0f} GFLOP/s"

    def compute_fractions(
        self, nodes: float, entries: float, width: int, passes_per_second: float
    ) -> dict[str, float]:
        """Return the fractions of both peaks, if a pass reads G, Z and B and writes Z only once."""
        byte_count = 8 * entries + 12 * nodes * width
        flops = 2 * width * (entries + nodes * width)
        return {
            "bandwidth_share": passes_per_second * byte_count / self.bytes_per_second,
            "matmul_share": passes_per_second * flops / self.flops_per_second,
        }


def measure_hardware_limits() -> HardwareLimits:
    """Measure the bandwidth of an in-place update that exceeds any cache, and the matmul rate."""
    stream = jnp.ones(2**26)
    square = jnp.ones((2048, 2048))
    repeats = 64

    def scale_array_repeatedly(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, repeats, lambda _, x: x * 1.001, x)

    calls = {
        "stream": measure.compile_call(scale_array_repeatedly, stream).call,
        "matmul": measure.compile_call(matmul, square, square).call,
    }
    rounds = [measure.time_interleaved_calls(calls, 0.2).seconds for _ in range(ROUNDS)]
    times = {name: min(times[name] for times in rounds) for name in calls}
    return HardwareLimits(
        2 * (repeats + 1) * stream.nbytes / times["stream"], 2 * len(square) ** 3 / times["matmul"]
    )


def format_fractions(fractions: dict[str, float]) -> list[str]:
    return [f"{100 * fractions[key]:.0f}" for key in ("bandwidth_share", "matmul_share")]
