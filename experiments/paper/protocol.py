"""Score graph classifiers as Xu et al. do, to separate the effects of model and protocol."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from migraph import nn
from migraph.datasets import Dataset, Split
from migraph.runner import store
from migraph.runner.configs import registry
from migraph.runner.experiment import Experiment
from migraph.runner.published import get_published_score
from migraph.training import fit
from migraph.utils.storage import write_atomically


def main(
    configs: tuple[str, ...] = ("mutag_gin_published",),
    out: Path = store.RUNS_DIRECTORY / "protocol",
) -> None:
    """Train on nine folds, and print the best epoch of the mean curve of the held-out folds.

    That epoch is selected on the folds that are scored, so the score is optimistic.

    Args:
        configs: config names for the five graph classification datasets.
        out: the directory that caches each fold's curve, so that repeating the command resumes it.
    """
    out.mkdir(parents=True, exist_ok=True)
    print("| Config | Best epoch of the mean curve | Last epoch | Published |")
    print("| --- | --- | --- | --- |")
    for name in map(registry.parse_config_name, configs):
        experiment = registry.build_config(name)
        data = experiment.data.load_data().data
        curves = []
        for fold_index in range(len(data.splits)):
            path = out / f"{name}-{store.compute_config_hash(experiment)}-{fold_index + 1}.txt"
            if not path.exists():
                curve = _train_fold(experiment, data, fold_index)
                with write_atomically(path) as file:
                    np.savetxt(file, curve)
            curves.append(np.loadtxt(path, ndmin=1))
        scores_by_epoch = np.transpose(curves)
        best_text = _format_statistics(scores_by_epoch[scores_by_epoch.mean(1).argmax()])
        last_text = _format_statistics(scores_by_epoch[-1])
        published_score = get_published_score(name, experiment)
        published_text = f"{100 * published_score:.1f}" if published_score else ""
        print(f"| `{name}` | {best_text} | {last_text} | {published_text} |", flush=True)


def _train_fold(experiment: Experiment, data: Dataset, fold_index: int) -> list[float]:
    """Train on all other folds, and return the held-out fold's score in % after each epoch."""
    if not isinstance(experiment.model, nn.GraphModel):
        raise ValueError(f"{type(experiment.model).__name__} has no epochs to select from.")
    train, val, test = data.splits[fold_index]
    nine_fold_split = Split(np.r_[train, val], test, test[:0])
    fold_data, split = experiment.select_run_data(replace(data, splits=(nine_fold_split,)), 0)
    settings = replace(experiment.training, patience=experiment.training.epochs)
    epochs = fit(experiment.model, fold_data, split, settings, seed=fold_index).epochs
    return [100 * epoch.val_score for epoch in epochs]


def _format_statistics(scores: np.ndarray) -> str:
    return f"{scores.mean():.1f} ± {scores.std():.1f}"
