"""The hyperparameters that a search varies, and their candidate values."""

from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from migraph import nn
from migraph.runner.experiment import BenchmarkConfig, Experiment, TableConfig

type SettingValue = bool | int | float | str | None
# Each key is the dotted path of a field of `Experiment`. The order is part of a search's hash.
type SearchSpace = dict[str, tuple[SettingValue, ...]]

COMMON_SPACE: SearchSpace = {
    "training.learning_rate": (0.003, 0.01, 0.03),
    "training.weight_decay": (0.0, 1e-5, 5e-5, 2e-4, 5e-4, 2e-3, 5e-3),
    "model.dropout": (0.0, 0.2, 0.5, 0.7),
}
NODE_LEVEL_SPACE: SearchSpace = {"model.input_dropout": (0.0, 0.3, 0.6, 0.8)}
GRAPH_LEVEL_SPACE: SearchSpace = {
    "training.learning_rate": (0.001, 0.003, 0.01),
    "training.weight_decay": (0.0, 1e-4, 1e-3),
    "model.dropout": (0.0, 0.2, 0.5),
    "model.readout": ("sum", "mean"),
}
REACH_SPACE: SearchSpace = {"model.reach": (1.5, 2.0, 4.0, 8.0)}
# A model has the same class, and so the same space, with and without the control term.
SPACE_BY_MODEL_CLASS: dict[type, SearchSpace] = {
    nn.Adaptive: {"model.hidden": (32, 64), "training.shrinkage": (0.1, 0.6, 2.0)},
    nn.MIGNN_Deep: {"model.reach": (1.5, 3.0, 16.0), "model.layers": (2, 3, 5, 8)},
    nn.MIGNN: REACH_SPACE,
    nn.MIGNN_NKDP: REACH_SPACE,
    nn.MIGNN_Gated: {
        **REACH_SPACE,
        "model.self_loops": (True, False),
        "model.propagate_input": (False, True),
        "model.skip": (True, False),
        "model.layer_norm": (False, True),
    },
    nn.MIGNN_Residual: {"model.reach": (1.3, 2.0), "model.layers": (2, 3, 4)},
    nn.GIN: {"model.layers": (2, 3, 4)},
    nn.MIGNN_Mon: {"model.stiffness": (0.0, 2.0, 8.0, 20.0)},
    nn.GCNII: {"model.alpha": (0.1, 0.2, 0.5, 0.8), "model.theta": (0.5, 1.0, 1.5)},
    nn.EGNN: {"model.c": (0.12, 0.2, 0.4)},
    nn.APPNP: {"model.alpha": (0.1, 0.2, 0.5)},
}


def build_search_space(experiment: Experiment) -> SearchSpace:
    """Return the search space for the model and task of `experiment`, including its own values."""
    model = experiment.model
    data = experiment.data
    if not isinstance(model, nn.GraphModel):
        raise ValueError(
            f"{type(model).__name__} has no search space: each run selects its hyperparameters on "
            "the validation set."
        )
    is_graph_level = model.readout or (isinstance(data, TableConfig) and data.graphs)
    candidates = COMMON_SPACE | (GRAPH_LEVEL_SPACE if is_graph_level else NODE_LEVEL_SPACE)
    candidates |= SPACE_BY_MODEL_CLASS.get(type(model), {})
    if isinstance(data, BenchmarkConfig) and data.split == "geom-gcn":
        candidates["data.scaling"] = ("rows", "none")
    if experiment.training.consistency:
        candidates["training.consistency"] = (0.0, 0.3, 1.0, 3.0)
    if isinstance(model, nn.MIGNN_Gated) and data.directed:
        candidates["model.direction"] = ("forward", "backward", "both")
    for key, values in candidates.items():
        if (current_value := get_setting(experiment, key)) not in values:
            candidates[key] = (*values, current_value)
    return candidates


def get_setting(experiment: Experiment, key: str) -> SettingValue:
    """Return the value at the dotted path `key`."""
    return attrgetter(key)(experiment)


def replace_settings(experiment: Experiment, settings: Mapping[str, SettingValue]) -> Experiment:
    """Return a copy of `experiment` with the value at each dotted path in `settings` replaced."""
    for key, value in settings.items():
        section_name, field_name = key.split(".")
        section = replace(getattr(experiment, section_name), **{field_name: value})
        experiment = replace(experiment, **{section_name: section})
    return experiment
