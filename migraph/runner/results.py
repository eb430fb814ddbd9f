"""Build the contents of result.json."""

import platform
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

import migraph
from migraph.training import Epoch, Fit
from migraph.training.metrics import LOWER_IS_BETTER

type JsonObject = dict[str, Any]

RECORDED_DEPENDENCIES = ("jax", "jaxlib", "flax", "optax", "jraph", "numpy", "scipy")


def describe_fit(fit: Fit) -> JsonObject:
    """Return the scores of the best epoch of `fit`, its one-based index, and all curves."""
    return {
        "val": fit.best.val_score,
        "test": fit.best.test_score,
        "best_epoch": fit.best_epoch + 1,
        "curves": {name: [getattr(epoch, name) for epoch in fit.epochs] for name in Epoch._fields},
    }


def describe_environment(device_count: int = 1) -> JsonObject:
    """Return the package versions and the device of this process."""
    versions = {"python": platform.python_version(), "migraph": migraph.__version__}
    versions |= {package: version(package) for package in RECORDED_DEPENDENCIES}
    device = jax.devices()[0]
    return {
        "versions": versions,
        "device": {"platform": device.platform, "kind": device.device_kind, "count": device_count},
    }


def summarize_runs(runs: list[JsonObject]) -> dict[str, float | None]:
    """Return the score statistics over `runs`.

    All are None if any run failed, since the remaining runs would be a biased sample.
    """
    if not runs or any("failure" in run for run in runs):
        return dict.fromkeys(("test_mean", "test_std", "val_mean"))
    test_scores = [run["test"] for run in runs]
    return {
        "test_mean": np.mean(test_scores),
        "test_std": np.std(test_scores),
        "val_mean": np.mean([run["val"] for run in runs]),
    }


def compute_test_selected_scores(
    runs: list[JsonObject], metric: str
) -> dict[str, dict[str, float]]:
    """Return the two optimistic scores from the literature that select the epoch on test data.

    "mean_curve" selects the best epoch of the mean test curve (Xu et al.), among the epochs that
    all folds ran. "each_fold" selects the best test epoch of each fold (IGNN).
    """
    curves = [np.array(run["curves"]["test_score"]) for run in runs]
    find_best_index = np.argmin if metric in LOWER_IS_BETTER else np.argmax
    min_epoch_count = min(map(len, curves))
    truncated_curves = np.stack([curve[:min_epoch_count] for curve in curves])
    scores_by_method = {
        "mean_curve": truncated_curves[:, find_best_index(truncated_curves.mean(0))],
        "each_fold": np.array([curve[find_best_index(curve)] for curve in curves]),
    }
    return {
        method: {"mean": scores.mean(), "std": scores.std()}
        for method, scores in scores_by_method.items()
    }
