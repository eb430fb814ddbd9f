"""Presets for graph labels in a user's files."""

from dataclasses import replace

from migraph import nn
from migraph.runner.configs.catalogue import DatasetName
from migraph.runner.configs.presets.table import DataOverrides, Preset, PresetTable
from migraph.training import GraphTask


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    model = replace(model, dropout=0.0, input_dropout=0.0)
    return Preset(model, GraphTask.settings, DataOverrides(plain=True))


PRESETS = PresetTable(
    best_model="mignn_residual",
    build_default=build_default_preset,
    entries={"mignn_residual": {"csv": Preset(GraphTask.model, GraphTask.settings)}},
)
