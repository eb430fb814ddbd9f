"""Timing, and Markdown and JSON reports of the measurements."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from migraph.runner import results, store
from migraph.utils import storage

ROUNDS = 5


class CompiledCall(NamedTuple):
    call: Callable[[], Any]
    compile_seconds: float
    peak_byte_count: int


class Timings(NamedTuple):
    seconds: dict[str, float]
    outputs: dict[str, Any]


def time_interleaved_calls(
    functions: Mapping[str, Callable[[], Any]], seconds: float = 1.0
) -> Timings:
    """Return the median call time of each function, and the result of its first call.

    Calls are interleaved, so that system load affects all functions equally, and each gets about
    `seconds`. The first call is a warm-up, unless it exceeds `seconds` and is then the only one.
    """
    outputs, first_seconds = {}, {}
    for name, call in functions.items():
        outputs[name], first_seconds[name] = time_call(call)
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(ROUNDS):
        for name, call in functions.items():
            if max(first_seconds[name], sum(times[name])) < seconds:
                time.sleep(0.02)  # lets the threads of the last library stop spinning
                repeats = int(np.clip(seconds / ROUNDS / first_seconds[name], 1, 20))
                times[name] += [time_call(call)[1] for _ in range(repeats)]
    return Timings(
        {name: float(np.median(times[name] or first_seconds[name])) for name in times}, outputs
    )


def time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    start_time = time.perf_counter()
    output = jax.block_until_ready(call())
    return output, time.perf_counter() - start_time


def compile_call(function: Callable, *arguments: Any) -> CompiledCall:
    """Compile `function` for `arguments`, and return it with its compile time and peak memory."""
    arguments = jax.device_put(arguments)
    program, seconds = time_call(lambda: jax.jit(function).lower(*arguments).compile())
    return CompiledCall(lambda: program(*arguments), seconds, get_peak_bytes(program))


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `function` over `items` in threads, for untimed work that releases the GIL."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(function, items))


def get_peak_bytes(program: Any) -> int:
    memory = program.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


def compute_geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def get_device_name() -> str:
    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()} CPU, {os.cpu_count()} cores"


def save_results(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {
        "format": storage.FORMAT_VERSION,
        "hardware": get_device_name(),
        **results.describe_environment(),
    }
    store.write_json(path, header | content)


def print_row(*cells: Any) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"
