"""Measure the effect of the smoothness control term on Cora."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from migraph import nn
from migraph.datasets import Dataset
from migraph.nn.control import Control
from migraph.runner.configs import registry
from migraph.training import Epoch, Settings, fit


def main(
    model: Literal["gcn", "gcnii", "egnn"] = "gcn",
    depths: tuple[int, ...] = (2, 16, 32),
    seeds: int = 5,
    rate_factors: tuple[float, ...] = (1.0, 4.0),
    glorot: bool = False,
) -> None:
    """Print a Markdown table of test accuracy on the public split, as mean ± standard deviation.

    Every form of the term is initialized to zero, so a seed gives all the same weights and dropout.

    Args:
        model: the model to train with each form of the term.
        depths: the layer counts, one for each row.
        seeds: the number of runs for each table cell.
        rate_factors: multiples of the config's learning rate. Each table cell selects the best on
            validation.
        glorot: initialize GCN's square weights randomly instead of to the identity.
    """
    if glorot and model != "gcn":
        raise ValueError(f"--glorot requires --model gcn, got {model!r}.")
    controls = get_args(Control)
    print(f"| layers | {' | '.join(controls)} |")
    print("|" + " --- |" * (1 + len(controls)))
    for depth in depths:
        experiment = registry.build_config(registry.ConfigName("cora", model, depth))
        data = experiment.data.load_data().data
        base_model = experiment.model
        assert isinstance(base_model, nn.DeepModel)
        if glorot:
            base_model = base_model.clone(start="glorot")
        row = []
        for control in controls:
            network = replace(base_model, control=control)
            candidates = [
                _train_each_seed(network, data, experiment.training, rate_factor, seeds)
                for rate_factor in rate_factors
            ]
            best_epochs = max(candidates, key=_compute_mean_validation_score)
            scores = [100 * epoch.test_score for epoch in best_epochs]
            row.append(f"{np.mean(scores):.1f} ± {np.std(scores):.1f}")
        print(f"| {depth} | {' | '.join(row)} |", flush=True)


def _train_each_seed(
    model: nn.GraphModel, data: Dataset, settings: Settings, rate_factor: float, seed_count: int
) -> list[Epoch]:
    """Return the best epoch of each seed, with the learning rate multiplied by `rate_factor`."""
    settings = replace(settings, learning_rate=rate_factor * settings.learning_rate)
    return [fit(model, data, None, settings, seed=seed).best for seed in range(seed_count)]


def _compute_mean_validation_score(epochs: list[Epoch]) -> float:
    return float(np.mean([epoch.val_score for epoch in epochs]))
