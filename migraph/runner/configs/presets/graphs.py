"""Presets for graph classification on the benchmark datasets."""

from dataclasses import replace

from migraph import nn
from migraph.runner.configs.catalogue import GRAPH_DATASETS, DatasetName
from migraph.runner.configs.presets.table import DataOverrides, Preset, PresetByDataset, PresetTable
from migraph.training import GraphTask, Settings, WeisfeilerLehman


def _build_settings(
    *,
    epochs: int,
    learning_rate: float = 0.003,
    weight_decay: float = 0.0,
    batch_size: int = 32,
    averaging: int = 1,
    halving: int = 0,
    passes: int = 1,
) -> Settings:
    """Return settings without early stopping, so that the folds' test curves can be averaged."""
    return Settings(
        epochs=epochs,
        patience=epochs,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        batch_size=batch_size,
        averaging=averaging,
        halving=halving,
        passes=passes,
    )


SETTINGS_BY_DATASET: dict[DatasetName, Settings] = {
    "mutag": _build_settings(epochs=100, averaging=50),
    "ptc": _build_settings(epochs=60, averaging=50),
    "cox2": _build_settings(epochs=80, averaging=50),
    "proteins": _build_settings(epochs=40, averaging=50),
    "nci1": _build_settings(epochs=80, learning_rate=0.01, batch_size=128, averaging=50),
}
NCI1_SMALL_BATCH_SETTINGS = _build_settings(epochs=80, batch_size=64, averaging=50)
# For the models whose solves take more iterations as W grows.
NCI1_LOW_RATE_SETTINGS = _build_settings(epochs=80, batch_size=128, averaging=50)


def _add_sum_readout(model: nn.GraphModel) -> nn.GraphModel:
    """Return `model` with a sum readout and without dropout."""
    return replace(model, readout="sum", input_dropout=0.0, dropout=0.0)


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    return Preset(_add_sum_readout(replace(model, hidden=32)), SETTINGS_BY_DATASET[dataset])


def _build_presets(model: nn.GraphModel, nci1_settings: Settings | None = None) -> PresetByDataset:
    """Return a preset of `model` with a sum readout for each dataset."""
    settings = SETTINGS_BY_DATASET.copy()
    if nci1_settings is not None:
        settings["nci1"] = nci1_settings
    return {name: Preset(_add_sum_readout(model), settings[name]) for name in GRAPH_DATASETS}


MONOTONE = _add_sum_readout(nn.MIGNN_Mon(layers=3))
# The default stiffness takes many more iterations on the larger datasets.
LOW_STIFFNESS_MONOTONE = _add_sum_readout(nn.MIGNN_Mon(layers=3, stiffness=2.0))
SUBSTRUCTURE_SETTINGS = _build_settings(epochs=150, learning_rate=1e-3, halving=20)
FDGNN_SETTINGS = _build_settings(epochs=100, learning_rate=0.01, weight_decay=1e-4)


def _build_published_gin_preset(*, epochs: int = 350, halving: int = 50, passes: int) -> Preset:
    """Approximate the 350 epochs of 50 steps that Xu et al. use on every dataset."""
    settings = _build_settings(epochs=epochs, learning_rate=0.01, halving=halving, passes=passes)
    return Preset(nn.PublishedGIN(hidden=32), settings)


PRESETS = PresetTable(
    best_model="mignn_blend",
    build_default=build_default_preset,
    entries={
        "mignn_blend": {
            "other": Preset(
                replace(GraphTask.model, readout="sum"),
                GraphTask.settings,
                DataOverrides(attributes=True, edge_features=True, structure=True),
            )
        },
        "mignn_plain": _build_presets(nn.MIGNN(hidden=32, layers=3, reach=2.0, self_loops=False)),
        "mignn_gated": _build_presets(nn.MIGNN_Gated(hidden=32, layers=3)),
        "mignn_residual": {
            "nci1": Preset(
                _add_sum_readout(nn.MIGNN_Residual(hidden=64)), NCI1_SMALL_BATCH_SETTINGS
            )
        },
        "mignn_nkdp": _build_presets(nn.MIGNN_NKDP(layers=3, reach=2.0, self_loops=False)),
        "mignn_mon": {
            "mutag": Preset(MONOTONE, SETTINGS_BY_DATASET["mutag"]),
            "ptc": Preset(MONOTONE, SETTINGS_BY_DATASET["ptc"]),
            "cox2": Preset(LOW_STIFFNESS_MONOTONE, SETTINGS_BY_DATASET["cox2"]),
            "proteins": Preset(LOW_STIFFNESS_MONOTONE, SETTINGS_BY_DATASET["proteins"]),
            "nci1": Preset(LOW_STIFFNESS_MONOTONE, NCI1_LOW_RATE_SETTINGS),
        },
        "ignn": _build_presets(nn.IGNN(layers=3)),
        "eignn": _build_presets(nn.EIGNN(layers=3)),
        "gind": _build_presets(nn.GIND(layers=3), nci1_settings=NCI1_LOW_RATE_SETTINGS),
        "gin": {"nci1": Preset(_add_sum_readout(nn.GIN(hidden=64)), NCI1_SMALL_BATCH_SETTINGS)},
        # Continuous attributes would give each node a distinct colour.
        "wl": {"other": Preset(WeisfeilerLehman(), Settings(), DataOverrides(attributes=False))},
        # The remaining models have their papers' settings where those are known, without a search.
        "gin_published": {
            "mutag": _build_published_gin_preset(passes=8),
            "ptc": _build_published_gin_preset(passes=5),
            "cox2": _build_published_gin_preset(passes=4),
            "proteins": _build_published_gin_preset(passes=2),
            "nci1": _build_published_gin_preset(epochs=150, halving=21, passes=1),
        },
        "dcnn": {"other": Preset(nn.DCNN(), _build_settings(epochs=100, learning_rate=0.01))},
        "dgcnn": {
            "mutag": Preset(
                nn.DGCNN(), _build_settings(epochs=300, learning_rate=1e-4, batch_size=50)
            ),
            "other": Preset(
                nn.DGCNN(), _build_settings(epochs=200, learning_rate=1e-4, batch_size=50)
            ),
        },
        "fdgnn": {
            "nci1": Preset(nn.FDGNN(hidden=500), FDGNN_SETTINGS),
            "other": Preset(nn.FDGNN(), FDGNN_SETTINGS),
        },
        "gsn": {
            "proteins": Preset(
                nn.GSN(input_dropout=0.0, shape="cliques", largest=4), SUBSTRUCTURE_SETTINGS
            ),
            "other": Preset(nn.GSN(input_dropout=0.0), SUBSTRUCTURE_SETTINGS),
        },
        "sin": {"other": Preset(nn.SIN(input_dropout=0.0), SUBSTRUCTURE_SETTINGS)},
        "cin": {"other": Preset(nn.CIN(input_dropout=0.0), SUBSTRUCTURE_SETTINGS)},
    },
)
