"""Presets for node classification on the benchmark datasets."""

from dataclasses import replace

from migraph import nn
from migraph.runner.configs.catalogue import DatasetName
from migraph.runner.configs.presets.table import (
    DataOverrides,
    Preset,
    PresetByDataset,
    PresetByDepth,
    PresetTable,
)
from migraph.solvers import Picard
from migraph.training import NodeTask, Settings

UNSCALED = DataOverrides(scaling="none")
UNSCALED_DIRECTED = DataOverrides(scaling="none", directed=True)
PUBLIC_SPLIT = DataOverrides(split="public")

DEFAULT_SETTINGS = NodeTask.plain_settings
# The ten splits of PubMed have many training labels, and need less regularization.
PUBMED_SETTINGS = Settings(learning_rate=0.03, weight_decay=0.0, averaging=10)


def build_default_preset(model: nn.GraphModel, dataset: DatasetName) -> Preset:
    if dataset == "pubmed":
        return Preset(replace(model, input_dropout=0.2, dropout=0.2), PUBMED_SETTINGS)
    return Preset(replace(model, input_dropout=0.6), DEFAULT_SETTINGS)


def _build_implicit_presets(model: nn.GraphModel, weight_decay: float) -> PresetByDataset:
    """Return the presets of a published implicit model on Cora and CiteSeer."""
    settings = replace(DEFAULT_SETTINGS, patience=30, weight_decay=weight_decay)
    preset = Preset(replace(model, input_dropout=0.6), settings, UNSCALED)
    return {"cora": preset, "citeseer": preset}


GATED_ON_CITATIONS = Preset(
    nn.MIGNN_Gated(self_loops=True, reach=4.0, input_dropout=0.6),
    replace(DEFAULT_SETTINGS, weight_decay=5e-3, consistency=1.0),
    UNSCALED,
)
# On a heterophilous graph, the equilibrium excludes the features of the node itself.
HETEROPHILOUS_GATED = nn.MIGNN_Gated(self_loops=False, propagate_input=True, reach=2.0)
GATED_ON_WEBKB = Preset(
    replace(HETEROPHILOUS_GATED, direction="both", input_dropout=0.3),
    replace(DEFAULT_SETTINGS, patience=100, weight_decay=5e-3),
    UNSCALED_DIRECTED,
)
GATED_PRESETS: PresetByDataset = {
    "cora": GATED_ON_CITATIONS,
    "citeseer": GATED_ON_CITATIONS,
    "pubmed": Preset(
        nn.MIGNN_Gated(self_loops=True, reach=2.0, normalize=True, input_dropout=0.3, dropout=0.2),
        replace(PUBMED_SETTINGS, patience=30),
    ),
    "cornell": GATED_ON_WEBKB,
    "texas": GATED_ON_WEBKB,
    "wisconsin": GATED_ON_WEBKB,
    "chameleon": Preset(
        replace(HETEROPHILOUS_GATED, skip=False, direction="backward", input_dropout=0.0),
        replace(DEFAULT_SETTINGS, weight_decay=0.0),
        UNSCALED_DIRECTED,
    ),
    "chameleon_filtered": Preset(
        replace(HETEROPHILOUS_GATED, skip=False, input_dropout=0.4, solver=Picard(), tol=1e-2),
        Settings(
            epochs=20, patience=20, learning_rate=0.02, weight_decay=1e-3, passes=5, annealed=True
        ),
    ),
    "photo": Preset(
        nn.MIGNN_Gated(self_loops=False, reach=3.0, layer_norm=True, solver=Picard(), tol=1e-2),
        Settings(
            epochs=40, patience=40, learning_rate=0.02, weight_decay=1e-3, passes=5, annealed=True
        ),
    ),
    "other": Preset(nn.MIGNN_Gated(self_loops=True, reach=4.0), DEFAULT_SETTINGS),
}

MIGNN_DEEP_PRESETS: PresetByDataset = {
    "minesweeper": Preset(
        nn.MIGNN_Deep(layers=6, reach=1.3, dropout=0.1),
        replace(NodeTask.settings, epochs=30, patience=30),
        DataOverrides(label_inputs=True),
    ),
    "computers": Preset(
        nn.MIGNN_Deep(hidden=64, layers=2, reach=1.3, dropout=0.3, input_dropout=0.6),
        replace(NodeTask.settings, epochs=60, patience=60),
    ),
    "other": Preset(nn.MIGNN_Deep(), NodeTask.settings),
}

GCN_SETTINGS = Settings(patience=100, weight_decay=5e-4)
GCN_ARXIV_SETTINGS = Settings(epochs=1000, patience=100, weight_decay=0.0)


def build_gcn_preset(data: DataOverrides) -> PresetByDepth:
    deep_settings = Settings(
        epochs=1000, patience=100, learning_rate=0.001, weight_decay=5e-4, layer_weight_decay=0.0
    )
    return PresetByDepth(
        threshold=5,
        shallow=Preset(nn.GCN(), GCN_SETTINGS, data),
        deep=Preset(nn.GCN(input_dropout=0.5, dropout=0.0), deep_settings, data),
    )


GCN_PRESETS: PresetByDataset = {
    "cora": build_gcn_preset(PUBLIC_SPLIT),
    "citeseer": build_gcn_preset(PUBLIC_SPLIT),
    "pubmed": build_gcn_preset(PUBLIC_SPLIT),
    "arxiv": Preset(nn.GCN(hidden=256, batch_norm=True), GCN_ARXIV_SETTINGS),
    "other": build_gcn_preset(DataOverrides()),
}

GDC_PRESETS: PresetByDataset = {
    "pubmed": build_default_preset(nn.GDC(), "pubmed"),
    "arxiv": Preset(nn.GDC(hidden=256, batch_norm=True), GCN_ARXIV_SETTINGS),
    "other": Preset(nn.GDC(), GCN_SETTINGS),
}


def build_deep_settings(
    *, learning_rate: float = 0.01, weight_decay: float, layer_weight_decay: float
) -> Settings:
    """Return the settings of GCNII and EGNN, which stop early on the validation loss."""
    return Settings(
        epochs=1500,
        patience=100,
        select="loss",
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        layer_weight_decay=layer_weight_decay,
    )


GCNII_ON_RANDOM_SPLITS = Preset(
    nn.GCNII(layers=64, alpha=0.2, theta=0.5, dropout=0.5),
    build_deep_settings(weight_decay=1e-4, layer_weight_decay=1e-4),
)
GCNII_PRESETS: PresetByDataset = {
    "cora": Preset(
        nn.GCNII(layers=64, alpha=0.1, theta=0.5, dropout=0.6),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=0.01),
        PUBLIC_SPLIT,
    ),
    "citeseer": Preset(
        nn.GCNII(layers=32, hidden=256, alpha=0.1, theta=0.6, dropout=0.7),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=0.01),
        PUBLIC_SPLIT,
    ),
    "pubmed": Preset(
        nn.GCNII(layers=16, hidden=256, alpha=0.1, theta=0.4, dropout=0.5),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=5e-4),
        PUBLIC_SPLIT,
    ),
    "physics": Preset(
        nn.GCNII(layers=32, alpha=0.1, theta=0.5, dropout=0.6),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=0.01),
    ),
    "arxiv": Preset(
        nn.GCNII(layers=16, hidden=256, alpha=0.5, theta=1.0, dropout=0.1, batch_norm=True),
        build_deep_settings(learning_rate=0.001, weight_decay=0.0, layer_weight_decay=0.0),
    ),
    "cornell": Preset(
        nn.GCNII(layers=16, alpha=0.5, theta=1.0, dropout=0.5),
        build_deep_settings(weight_decay=1e-3, layer_weight_decay=1e-3),
    ),
    "texas": Preset(
        nn.GCNII(layers=32, alpha=0.5, theta=1.5, dropout=0.5),
        build_deep_settings(weight_decay=1e-4, layer_weight_decay=1e-4),
    ),
    "wisconsin": Preset(
        nn.GCNII(layers=16, alpha=0.5, theta=1.0, dropout=0.5),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=5e-4),
    ),
    "chameleon": Preset(
        nn.GCNII(layers=8, alpha=0.2, theta=1.5, dropout=0.5),
        build_deep_settings(weight_decay=5e-4, layer_weight_decay=5e-4),
    ),
    "other": GCNII_ON_RANDOM_SPLITS,
}
GCNII_TEN_SPLITS_PRESETS: PresetByDataset = {
    "cora": GCNII_ON_RANDOM_SPLITS,
    "citeseer": Preset(
        nn.GCNII(layers=64, alpha=0.5, theta=0.5, dropout=0.5),
        build_deep_settings(weight_decay=5e-6, layer_weight_decay=5e-6),
    ),
    "pubmed": Preset(
        nn.GCNII(layers=64, alpha=0.1, theta=0.5, dropout=0.5),
        build_deep_settings(weight_decay=5e-6, layer_weight_decay=5e-6),
    ),
}

EGNN_DEPTH_THRESHOLD = 32
EGNN_PUBMED_SETTINGS = build_deep_settings(weight_decay=5e-4, layer_weight_decay=0.0)
EGNN_ON_ARXIV = nn.EGNN(dropout=0.1, penalty=1e-4, floor=-1.0, batch_norm=True)
EGNN_ARXIV_SETTINGS = build_deep_settings(
    learning_rate=0.003, weight_decay=0.0, layer_weight_decay=0.0
)


def build_egnn_preset(data: DataOverrides) -> PresetByDepth:
    settings = build_deep_settings(learning_rate=0.005, weight_decay=5e-4, layer_weight_decay=0.0)
    return PresetByDepth(
        EGNN_DEPTH_THRESHOLD,
        shallow=Preset(nn.EGNN(c=0.2, beta=0.1), settings, data),
        deep=Preset(nn.EGNN(c=0.15, beta=0.1), settings, data),
    )


EGNN_PRESETS: PresetByDataset = {
    "cora": build_egnn_preset(PUBLIC_SPLIT),
    "citeseer": build_egnn_preset(PUBLIC_SPLIT),
    "pubmed": PresetByDepth(
        EGNN_DEPTH_THRESHOLD,
        shallow=Preset(nn.EGNN(dropout=0.5, c=0.12, beta=0.12), EGNN_PUBMED_SETTINGS, PUBLIC_SPLIT),
        deep=Preset(nn.EGNN(dropout=0.5, c=0.11, beta=0.11), EGNN_PUBMED_SETTINGS, PUBLIC_SPLIT),
    ),
    "physics": Preset(
        nn.EGNN(floor=-5.0, c=0.12, beta=0.1),
        build_deep_settings(learning_rate=0.005, weight_decay=5e-5, layer_weight_decay=0.0),
    ),
    "arxiv": PresetByDepth(
        EGNN_DEPTH_THRESHOLD,
        shallow=Preset(replace(EGNN_ON_ARXIV, c=0.6, beta=0.1), EGNN_ARXIV_SETTINGS),
        deep=Preset(replace(EGNN_ON_ARXIV, c=0.75, beta=0.25), EGNN_ARXIV_SETTINGS),
    ),
    "other": build_egnn_preset(DataOverrides()),
}

GEOM_GCN_SETTINGS = Settings(epochs=1000, patience=100, learning_rate=0.05, weight_decay=5e-6)
GEOM_GCN_PRESETS: PresetByDataset = {
    "cora": Preset(
        nn.GeomGCN(hidden=16, input_dropout=0.5),
        GEOM_GCN_SETTINGS,
        DataOverrides(relations="struc2vec", directed=True),
    ),
    "citeseer": Preset(
        nn.GeomGCN(hidden=16, input_dropout=0.5),
        GEOM_GCN_SETTINGS,
        DataOverrides(relations="MDS", directed=True),
    ),
    "pubmed": Preset(
        nn.GeomGCN(hidden=64, input_dropout=0.5),
        GEOM_GCN_SETTINGS,
        DataOverrides(relations="MDS", directed=True),
    ),
}

# EIGNN's code has no settings for citation graphs, so these are its settings for WebKB.
PUBLISHED_EIGNN_PRESETS: PresetByDataset = {
    "other": Preset(
        nn.PublishedEIGNN(dropout=0.0, input_dropout=0.0),
        Settings(epochs=10_000, patience=500, learning_rate=0.8, weight_decay=5e-6),
    )
}

PUBLISHED_GIND_PRESETS: PresetByDataset = {
    "cora": Preset(
        nn.PublishedGIND(
            dropout=0.8, alpha=0.145, steps=32, traced=4, smoothing=0.021, pace=1.06e-4
        ),
        Settings(patience=100, learning_rate=0.0455, weight_decay=1e-5),
    ),
    "citeseer": Preset(
        nn.PublishedGIND(dropout=0.6, alpha=0.096, steps=32, traced=4, smoothing=6.9, pace=7.5e-3),
        Settings(patience=100, learning_rate=0.0223, weight_decay=1e-5),
    ),
    "pubmed": Preset(
        nn.PublishedGIND(dropout=0.2, alpha=0.148, steps=64, traced=5, smoothing=4.9, pace=5.8e-3),
        Settings(patience=100, learning_rate=0.0139, weight_decay=5e-6),
    ),
}

PRESETS = PresetTable(
    best_model="mignn_gated",
    best_model_by_dataset={"minesweeper": "mignn_deep", "computers": "mignn_deep"},
    build_default=build_default_preset,
    entries={
        "mignn_gated": GATED_PRESETS,
        "mignn_deep": MIGNN_DEEP_PRESETS,
        "mignn_mon": _build_implicit_presets(nn.MIGNN_Mon(), weight_decay=0.005),
        "mignn_nkdp": _build_implicit_presets(nn.MIGNN_NKDP(), weight_decay=0.015),
        "ignn": _build_implicit_presets(nn.IGNN(), weight_decay=0.005),
        "eignn": _build_implicit_presets(nn.EIGNN(), weight_decay=0.005),
        "gind": _build_implicit_presets(nn.GIND(), weight_decay=0.005),
        "gcn": GCN_PRESETS,
        "gdc": GDC_PRESETS,
        "gcnii": GCNII_PRESETS,
        "gcnii_10splits": GCNII_TEN_SPLITS_PRESETS,
        "egnn": EGNN_PRESETS,
        "geom_gcn": GEOM_GCN_PRESETS,
        "eignn_published": PUBLISHED_EIGNN_PRESETS,
        "gind_published": PUBLISHED_GIND_PRESETS,
    },
)
