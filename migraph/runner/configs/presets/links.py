"""Presets for link prediction, on a benchmark dataset or in a user's files."""

from dataclasses import replace

from migraph import nn
from migraph.activations import identity
from migraph.runner.configs.catalogue import DatasetName
from migraph.runner.configs.presets import nodes
from migraph.runner.configs.presets.table import Preset, PresetByDataset, PresetTable
from migraph.training import GraphTask, LinkTask, Settings, WeisfeilerLehman

CORA_INPUT_DROPOUT = 0.7


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    """Return `model` without dropout, and with a linear equilibrium unless it is GIND."""
    model = replace(model, dropout=0.0)
    if isinstance(model, nn.ImplicitModel) and not isinstance(model, nn.GIND):
        model = replace(model, activation=identity, control="none")
    if dataset == "cora_link":
        model = replace(model, input_dropout=CORA_INPUT_DROPOUT)
    return Preset(model, LinkTask.settings if dataset == "csv" else Settings())


def _remove_dropout(node_presets: PresetByDataset) -> PresetByDataset:
    link_presets: PresetByDataset = {}
    for dataset, preset in node_presets.items():
        assert isinstance(preset, Preset) and isinstance(preset.model, nn.GraphModel)
        link_presets[dataset] = replace(preset, model=replace(preset.model, dropout=0.0))
    return link_presets


PRESETS = PresetTable(
    best_model="mignn_plain",
    build_default=build_default_preset,
    entries={
        "mignn_plain": {
            "csv": Preset(LinkTask.model, LinkTask.settings),
            "cora_link": Preset(
                replace(LinkTask.model, input_dropout=CORA_INPUT_DROPOUT), Settings()
            ),
            "other": Preset(LinkTask.model, Settings()),
        },
        "mignn_blend": {"other": Preset(GraphTask.model, Settings())},
        "geom_gcn": _remove_dropout(nodes.GEOM_GCN_PRESETS),
        "eignn_published": _remove_dropout(nodes.PUBLISHED_EIGNN_PRESETS),
        "gind_published": _remove_dropout(nodes.PUBLISHED_GIND_PRESETS),
        "wl": {"other": Preset(WeisfeilerLehman(), Settings())},
    },
)
