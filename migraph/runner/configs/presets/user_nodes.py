"""Presets for node labels in a user's files."""

from migraph import nn
from migraph.runner.configs.catalogue import DatasetName
from migraph.runner.configs.presets import nodes
from migraph.runner.configs.presets.table import DataOverrides, Preset, PresetTable
from migraph.training import NodeTask

PLAIN_FEATURES = DataOverrides(plain=True)


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    return Preset(model, NodeTask.plain_settings, PLAIN_FEATURES)


PRESETS = PresetTable(
    best_model="mignn_adaptive",
    build_default=build_default_preset,
    entries={
        "mignn_adaptive": {"csv": Preset(NodeTask.model, NodeTask.settings)},
        "mignn_deep": {"csv": Preset(nn.MIGNN_Deep(), NodeTask.settings)},
        "gcn": {"csv": nodes.build_gcn_preset(PLAIN_FEATURES)},
        "gdc": {"csv": Preset(nn.GDC(), nodes.GCN_SETTINGS, PLAIN_FEATURES)},
        "gcnii": {
            "csv": Preset(
                nn.GCNII(layers=16, alpha=0.2, theta=0.5, dropout=0.5),
                nodes.build_deep_settings(weight_decay=1e-4, layer_weight_decay=1e-4),
                PLAIN_FEATURES,
            )
        },
        "egnn": {"csv": nodes.build_egnn_preset(PLAIN_FEATURES)},
    },
)
