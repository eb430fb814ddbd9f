"""Resolve config names to experiments.

A name is `<data>_<model>`, and for a deep model optionally `<data>_<model>_<layers>`. A file of
that name in `TUNED_DIRECTORY`, as `migraph tune` writes it, replaces the preset.
"""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

from migraph import nn
from migraph.runner import store
from migraph.runner.configs.catalogue import (
    DATASETS,
    DEEP_MODELS,
    GRAPH_DATASETS,
    MODELS,
    DatasetName,
)
from migraph.runner.configs.presets import chains, graphs, links, nodes, user_graphs, user_nodes
from migraph.runner.configs.presets.table import PresetTable
from migraph.runner.experiment import BenchmarkConfig, Experiment, TableConfig

DEFAULT_CONFIG = "chains_mignn"
BEST_MODEL_ALIAS = "mignn"
TUNED_DIRECTORY = Path(__file__).parents[1] / "tuned"

# Selects a task other than the dataset's default. "graph" applies only to a user's files.
type TaskOverride = Literal["link", "graph"] | None


class ConfigName(NamedTuple):
    """The components of a config name."""

    data: str
    model: str
    layers: int | None = None

    def __str__(self) -> str:
        return "_".join(str(component) for component in self if component is not None)


def list_config_names() -> list[ConfigName]:
    """Return the name of each dataset with each model that supports it."""
    names = []
    for dataset in "csv", *DATASETS:
        names.append(ConfigName(dataset, BEST_MODEL_ALIAS))
        for model_name, entry in MODELS.items():
            if not entry.supported_datasets or dataset in entry.supported_datasets:
                names.append(ConfigName(dataset, model_name))
    return names


def parse_config_name(text: str) -> ConfigName:
    """Split a config name into its components.

    Raises:
        ValueError: if no config has the name `text`. The message suggests similar names.
    """
    name_by_text = {str(name): name for name in list_config_names()}
    if text in name_by_text:
        return name_by_text[text]
    prefix, _, layer_count = text.rpartition("_")
    name = name_by_text.get(prefix)
    if name and name.model in DEEP_MODELS and layer_count.isdecimal():
        return name._replace(layers=int(layer_count))
    suggestions = difflib.get_close_matches(text.lower().replace("-", "_"), name_by_text)
    hint = f"Did you mean {' or '.join(suggestions)}? " if suggestions else ""
    raise ValueError(f"Unknown config {text!r}. {hint}Pass --list to show all configs.")


def build_config(name: ConfigName, task: TaskOverride = None) -> Experiment:
    """Return the tuned config of `name` if it has one for this task, and otherwise its preset."""
    path = get_tuned_path(name)
    if path.exists() and (task is None or name.data == "cora_link"):
        return store.deserialize_experiment(store.read_config_file(path)["config"])
    return build_untuned_config(name, task)


def build_untuned_config(name: ConfigName, task: TaskOverride = None) -> Experiment:
    """Build the experiment of `name` from its preset, ignoring any tuned config."""
    dataset = cast(DatasetName, name.data)
    table = _select_preset_table(dataset, task)
    is_alias = name.model == BEST_MODEL_ALIAS
    model_name = table.get_best_model_name(dataset) if is_alias else name.model
    preset = table.get_preset(MODELS[model_name], dataset, name.layers)

    model = preset.model
    if name.layers is not None:
        assert isinstance(model, nn.GraphModel)
        model = replace(model, layers=name.layers)
    data: BenchmarkConfig | TableConfig = TableConfig() if dataset == "csv" else DATASETS[dataset]
    data = replace(data, **cast(dict, preset.data))
    seed_count = 1 if dataset in ("chains", "csv") else 5
    return Experiment(data, model, preset.training, seeds=seed_count)


def get_tuned_path(name: ConfigName) -> Path:
    """Return the path that a tuned config of `name` has, whether or not it exists."""
    return TUNED_DIRECTORY / f"{add_layer_count(name, build_untuned_config(name))}.json"


def add_layer_count(name: ConfigName, experiment: Experiment) -> ConfigName:
    """Return `name` with the layer count of `experiment`, if it names a deep model."""
    layer_count = getattr(experiment.model, "layers", None) if name.model in DEEP_MODELS else None
    return name._replace(layers=layer_count)


def _select_preset_table(dataset: DatasetName, task: TaskOverride) -> PresetTable:
    if task == "link" or dataset == "cora_link":
        return links.PRESETS
    if dataset == "csv":
        return user_graphs.PRESETS if task == "graph" else user_nodes.PRESETS
    if dataset == "chains":
        return chains.PRESETS
    return graphs.PRESETS if dataset in GRAPH_DATASETS else nodes.PRESETS
