"""python -m benchmarks.accuracy: compare the untuned default with baselines, on the same splits."""

import importlib.util
import json
import time
import warnings
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

import migraph as mg
from benchmarks.accuracy import accuracy_sets, baselines, molecules
from benchmarks.accuracy.accuracy_sets import OTHERS, TABLES, BenchmarkInput
from benchmarks.common import measure
from migraph.datasets import Dataset
from migraph.estimators.training import read_training_data
from migraph.io.options import Options
from migraph.training import Task

SETS = (*TABLES, *(f"{name}:bare" for name in TABLES), *OTHERS, *molecules.SMALL_SETS)
MIGRAPH = "migraph"


def main(
    sets: tuple[str, ...] = SETS,
    only: tuple[str, ...] = (),
    links: bool = False,
    seed: int = 0,
    out: Path = Path("runs/benchmarks/accuracy.json"),
) -> None:
    """Print test scores in %, and seconds. Results that `out` already holds are reused.

    Args:
        sets: a name may end in :bare, for no features, or :noise, for more columns of noise.
        only: the methods to run, by default all. PyTorch's need the peers extra.
        links: predict held-out edges, and not labels.
        seed: the seed of migraph's model. It also draws the split, if a set has none.
        out: the JSON file for the results.
    """
    title = f"Test scores and seconds on {measure.get_device_name()}. The best is bold"
    methods: list[str] = []
    for name in (name for name in sets if not (links and name in molecules.ALL_SETS)):
        source, baseline_by_name = _load_benchmark(name, links)
        if unknown_methods := set(only) - {MIGRAPH, *baseline_by_name}:
            raise ValueError(
                f"Unknown method {min(unknown_methods)!r} in --only. "
                f"Choose from {MIGRAPH}, {', '.join(baseline_by_name)}."
            )
        if methods != [MIGRAPH, *baseline_by_name]:
            methods = [MIGRAPH, *baseline_by_name]
            measure.print_header(title, "data", "metric", *methods, "standard error")
        data = read_training_data(
            source.graph, source.nodes, source.label, None, Options(**source.options), seed
        )[0]
        key = f"links of {name}" if links else name
        if seed > 0:
            key += f", seed {seed}"
        for method in only or methods:
            if method not in _read_results(out).get(key, {}):
                started = time.perf_counter()
                scores = (
                    _score_migraph(source, seed)
                    if method == MIGRAPH
                    else _score_baseline(baseline_by_name[method], data)
                )
                _save_result(out, key, method, scores | {"seconds": time.perf_counter() - started})
        measure.print_row(name, data.metric, *_format_cells(_read_results(out)[key], methods, data))


def _load_benchmark(name: str, links: bool) -> tuple[BenchmarkInput, dict[str, baselines.Baseline]]:
    if name in molecules.ALL_SETS:
        source = molecules.load_source(name)
        return source, molecules.get_baselines(source)
    baseline_by_name = dict(baselines.LINK_BASELINES if links else baselines.NODE_BASELINES)
    if not links and importlib.util.find_spec("torch_geometric"):
        from benchmarks.accuracy.torch_networks import NETWORKS

        baseline_by_name |= NETWORKS
    base, _, variant = name.partition(":")
    return accuracy_sets.load_source(base, variant or "features", links), baseline_by_name  # type: ignore[arg-type]


def _score_migraph(source: BenchmarkInput, seed: int) -> dict[str, float]:
    """Train the default model with empty caches, so that its time includes compiling."""
    jax.clear_caches()
    return mg.train(
        source.graph, source.nodes, source.label, seed=seed, verbose=False, **source.options
    ).scores


def _score_baseline(baseline: baselines.Baseline, data: Dataset) -> dict[str, float]:
    task = Task.of(data)
    _, val, test = data.splits[0]
    with warnings.catch_warnings(action="ignore"):
        best = (min if data.metric == "rmse" else max)(
            baseline(data), key=lambda outputs: task.score(data, val, outputs[val])
        )
    return {"val": task.score(data, val, best[val]), "test": task.score(data, test, best[test])}


def _format_cells(results: dict[str, Any], methods: list[str], data: Dataset) -> list[str]:
    """Format each method's score and time, and the standard error of the best score.

    The error is Gaussian for RMSE and otherwise binomial, for ROC-AUC over the minority class.
    """
    scores = [metrics["test"] for metrics in results.values()]
    test = data.splits[0].test
    if data.metric == "rmse":
        best = min(scores)
        scale, digits = 1, 3
        error = best / np.sqrt(2 * len(test))
    else:
        best = max(scores)
        scale, digits = 100, 1
        minority_count = np.unique(data.labels[test], return_counts=True)[1].min()
        error = np.sqrt(
            best * (1 - best) / (len(test) if data.metric == "accuracy" else minority_count)
        )
    cells = dict.fromkeys(methods, "not run")
    for name in cells.keys() & results.keys():
        score, seconds = results[name]["test"], results[name]["seconds"]
        mark = "**" if score == best else ""
        cells[name] = f"{mark}{scale * score:.{digits}f}{mark} ({seconds:.0f} s)"
    return [*cells.values(), f"{scale * error:.{digits}f}"]


def _read_results(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())["sets"] if path.exists() else {}


def _save_result(path: Path, key: str, method: str, metrics: dict[str, float]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        results = _read_results(path)
        results.setdefault(key, {})[method] = metrics
        measure.save_results(path, {"sets": results})
