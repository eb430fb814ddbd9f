"""The W of a trained model, which converges more slowly than a random rotation."""

from functools import cache
from typing import Any

import numpy as np

import migraph as mg
from migraph.datasets import Dataset, Split
from migraph.datasets.load import list_local_datasets, normalize_dataset_name
from migraph.runner.configs import registry


@cache
def train_weight(width: int) -> np.ndarray:
    """Train the model of `cora_mignn_plain` at this width, and return its W."""
    experiment: Any = registry.build_config(registry.ConfigName("cora", "mignn_plain"))
    model = experiment.model.clone(hidden=width)
    fit = mg.training.fit(model, load_cora_or_substitute(experiment), None, experiment.training)
    parametrization = mg.nn.Cayley(fit.model.reach)
    return np.asarray(parametrization.apply({"params": fit.params["layer_0"]["weight"]}, width))


def load_cora_or_substitute(experiment: Any) -> Dataset:
    """Return the data of `experiment` if Cora is available, and otherwise generated communities."""
    if "cora" in map(normalize_dataset_name, list_local_datasets()):
        return experiment.data.load_data().data
    rng = np.random.default_rng(0)
    labels = np.arange(2100) % 7
    senders = rng.integers(2100, size=6000)
    graph = mg.from_edges(senders, (senders + 7 * rng.integers(1, 300, 6000)) % 2100, 2100)
    x = (2 * np.eye(7, 32)[labels] + rng.normal(size=(2100, 32))).astype(np.float32)
    split = Split(*np.split(np.arange(2100), [1200, 1700]))
    return Dataset("generated data", mg.to_undirected(graph._replace(nodes=x)), labels, (split,))
