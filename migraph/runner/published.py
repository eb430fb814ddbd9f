"""The test accuracies, in %, from Bao Wang's slides on the two papers."""

import re

from migraph.datasets.load import normalize_dataset_name
from migraph.nn import MIGNN_NKDP
from migraph.runner.configs.catalogue import (
    CITATION_DATASETS,
    DATASETS,
    DEEP_MODELS,
    GRAPH_DATASETS,
    WEB_DATASETS,
)
from migraph.runner.configs.registry import BEST_MODEL_ALIAS, ConfigName
from migraph.runner.experiment import BenchmarkConfig, Experiment

DEPTHS = (2, 4, 16, 32)

# On the public split, by dataset and model, with one score for each of `DEPTHS`.
SCORES_BY_DEPTH: dict[str, dict[str, tuple[float, ...]]] = {
    "cora": {
        "gcn": (81.1, 80.4, 64.9, 60.3),
        "gcn_sct": (82.9, 82.8, 71.4, 67.2),
        "gcnii": (82.2, 82.6, 84.6, 85.4),
        "gcnii_sct": (83.8, 84.3, 84.8, 85.5),
        "egnn": (83.2, 84.2, 85.4, 85.3),
        "egnn_sct": (84.1, 84.5, 83.3, 82.0),
    },
    "citeseer": {
        "gcn": (70.3, 67.6, 18.3, 25.0),
        "gcn_sct": (69.9, 67.7, 55.4, 51.0),
        "gcnii": (68.2, 68.9, 72.9, 73.4),
        "gcnii_sct": (72.8, 72.8, 73.8, 73.4),
        "egnn": (72.0, 71.9, 72.4, 72.3),
        "egnn_sct": (73.1, 72.0, 72.6, 72.9),
    },
    "pubmed": {
        "gcn": (79.0, 76.5, 40.9, 22.4),
        "gcn_sct": (79.8, 78.4, 76.1, 77.0),
        "gcnii": (78.2, 78.8, 80.2, 79.8),
        "gcnii_sct": (79.7, 80.1, 80.7, 80.7),
        "egnn": (79.2, 79.5, 80.1, 80.0),
        "egnn_sct": (79.8, 80.4, 80.3, 80.4),
    },
    "physics": {
        "gcn": (92.4, 92.1, 13.5, 13.1),
        "gcn_sct": (92.6, 92.5, 50.9, 43.6),
        "gcnii": (92.5, 92.9, 92.9, 92.9),
        "gcnii_sct": (94.4, 94.2, 93.7, 94.1),
        "egnn": (92.6, 92.9, 93.1, 93.3),
        "egnn_sct": (93.9, 94.1, 94.0, 93.8),
    },
    "arxiv": {
        "gcn": (70.4, 71.7, 70.6, 68.5),
        "gcn_sct": (72.1, 72.7, 72.3, 72.3),
        "gcnii": (70.1, 71.4, 71.5, 70.5),
        "gcnii_sct": (72.0, 72.1, 72.4, 72.1),
        "egnn": (68.4, 71.1, 72.7, 72.7),
        "egnn_sct": (68.5, 71.3, 72.8, 72.3),
    },
}

# Over ten splits or folds, with one score for each dataset of the key. The row "mignn" holds the
# best score of the published MIGNN variants.
SCORES_BY_DATASET: dict[tuple[str, ...], dict[str, tuple[float | None, ...]]] = {
    WEB_DATASETS: {
        "gcn": (52.70, 52.16, 45.88, 28.18),
        "gcn_sct": (55.95, 62.16, 54.71, 38.44),
        "gcnii": (74.86, 69.46, 74.12, 60.61),
        "gcnii_sct": (75.41, 83.34, 86.08, 64.52),
    },
    CITATION_DATASETS: {
        "gcnii": (88.49, 77.08, 89.57),
        "geom_gcn": (85.27, 77.99, 90.05),
        "appnp": (85.09, 75.73, 79.73),
        "gdc": (83.58, 73.35, 78.72),
        "gind": (88.25, 76.81, 89.22),
        "ignn": (85.80, 75.24, 87.66),
        "eignn": (85.89, 75.31, 87.92),
        "mignn_mon": (86.82, 76.59, 88.00),
        "mignn_n5d1": (87.04, 74.91, 83.55),
        "mignn": (87.04, 76.59, 88.00),
    },
    GRAPH_DATASETS: {
        "wl": (84.1, 58.0, 83.2, 74.7, 84.5),
        "gin": (89.4, 64.6, None, 76.2, 82.7),
        "dcnn": (67.0, 56.6, None, 61.3, 62.6),
        "dgcnn": (85.8, 58.6, None, 75.5, 74.4),
        "fdgnn": (88.5, 63.4, 83.3, 76.8, 77.8),
        "gsn": (92.2, 68.2, None, 76.6, 83.5),
        "sin": (None, None, None, 76.5, 82.8),
        "cin": (92.7, 68.2, None, 77.0, 83.6),
        "ignn": (76.0, 60.5, 79.7, 76.5, 73.5),
        "gind": (89.3, 66.9, 84.8, 77.2, 78.8),
        "mignn_mon": (81.8, 72.6, 85.0, 77.9, 73.6),
        "mignn_n1d1": (86.1, 70.9, 86.5, 79.0, 78.4),
        "mignn_n3d1": (91.4, 71.2, 88.2, 80.1, 80.8),
        "mignn": (91.4, 72.6, 88.2, 80.1, 80.8),
    },
}


def get_published_score(name: ConfigName, experiment: Experiment) -> float | None:
    """Return the published score, as a fraction, or None if there is none.

    It is the score for the dataset, split and depth of `experiment`, which may override `name`.
    """
    data = experiment.data
    if not isinstance(data, BenchmarkConfig) or data.links:
        return None
    source_name = normalize_dataset_name(data.name)
    dataset = next((key for key, entry in DATASETS.items() if entry.name == source_name), "")
    row_name = _resolve_row_name(name, experiment)

    percentage = None
    if dataset in SCORES_BY_DEPTH and (dataset not in CITATION_DATASETS or data.split == "public"):
        scores = SCORES_BY_DEPTH[dataset].get(row_name)
        layer_count = getattr(experiment.model, "layers", None)
        if scores and layer_count in DEPTHS:
            percentage = scores[DEPTHS.index(layer_count)]
    else:
        for datasets, rows in SCORES_BY_DATASET.items():
            if dataset in datasets and row_name in rows:
                percentage = rows[row_name][datasets.index(dataset)]
    return None if percentage is None else round(percentage / 100, 4)


def get_published_model_name(name: ConfigName, experiment: Experiment) -> str:
    """Return the name of the model that has the published score of this config.

    For the alias "mignn" that is the best published MIGNN variant.
    """
    if name.model != BEST_MODEL_ALIAS:
        return _remove_protocol_suffix(name.model)
    best_score = get_published_score(name, experiment)
    for rows in SCORES_BY_DATASET.values():
        for row_name in rows:
            variant = name._replace(model=row_name)
            if (
                row_name.startswith("mignn_")
                and get_published_score(variant, experiment) == best_score
            ):
                return row_name
    return ""


def _resolve_row_name(name: ConfigName, experiment: Experiment) -> str:
    """Return the row for the model of `experiment`, whose flags may select another variant."""
    model = experiment.model
    if isinstance(model, MIGNN_NKDP):
        return f"mignn_n{getattr(model.solver, 'neumann', '')}d{model.order}"
    row_name = _remove_protocol_suffix(name.model)
    if row_name not in DEEP_MODELS:
        return row_name
    base_name = row_name.removesuffix("_sct")
    has_control_term = getattr(model, "control", "none") in ("shared", "component")
    return f"{base_name}_sct" if has_control_term else base_name


def _remove_protocol_suffix(model_name: str) -> str:
    return re.sub("_(10splits|literal|published)$", "", model_name)
