"""Read the files of earlier releases. Everything here uses stored tags and keys."""

from copy import deepcopy
from typing import Any

import numpy as np

# Settings that later formats added, with the values that earlier formats imply. Such a value is not
# written, so a serialized config, and any file name that is hashed from it, stays the same.
_IMPLIED_OPTIONS = {
    "missing": (),
    "bipartite": False,
    "plain": True,
    "metric": None,
    "smiles": None,
    "graph_id": None,
}
IMPLIED_VALUES: dict[str, dict[str, Any]] = {
    "Options": _IMPLIED_OPTIONS,
    "Tables": _IMPLIED_OPTIONS | {"features": None, "graphs": None},
    "Features": {"tokens": (), "token_scales": (), "ranked": ()},
    "Targets": {"chosen_metric": None, "prior": (), "boost": 0.0},
    "Preprocessing": {
        "edge_features": None,
        "usual_degree": 0.0,
        "label_inputs": False,
        "mean_weight": None,
        "has_array_labels": False,
        "format_version": 2,
    },
    "Encoding": {"stereo_convention": "canonical"},
    "Data": {"label_inputs": False, "edge_features": False, "structure": False, "relations": ""},
    "Settings": {"passes": 1, "shrinkage": 0.0, "annealed": False, "halving": 0},
    "MIGNN_Residual": {"edge_features": False},
    "MIGNN_Gated": {"learned_weights": False},
}

# The keys that a run's data fingerprint covers, in order. A change stops stored runs from resuming.
FINGERPRINT_KEYS: dict[str, tuple[str, ...]] = {
    "Options": (
        *("label", "task", "id", "split", "categorical", "ignore"),
        *("source", "target", "weight", "directed", "decimal"),
    ),
    "Features": ("numeric", "matrix_width", "centres", "scales", "with_gaps", "categories"),
    "Targets": ("task", "columns", "names", "centres", "spreads"),
    "Preprocessing": ("options", "features", "targets", "weighted", "fingerprint"),
    "Encoding": ("options", "targets", "fingerprint", "nodes", "edges", "usual", "usual_weight"),
}


def migrate_saved_model(
    header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the `header` and `arrays` of a saved model in the current layout.

    Formats 1 and 2 have no list of stages. They hold the stacking weights in "blend", the subtree
    model in "subtrees/*", and the exponent of the decision threshold in the targets' "boost".
    """
    if "stages" in header:
        return header, arrays
    header = {"edge_inputs": 0} | deepcopy(header)
    preprocessor = header["preprocessing"] or {}
    targets = preprocessor.get("targets") or {}
    if header["model"].get("readout"):
        header["level"] = "graph"
    else:
        header["level"] = "pair" if preprocessor and not targets else "node"
    if preprocessor.get("type") == "Recipe":
        preprocessor["feature_count"] = header["inputs"] - preprocessor["label_inputs"]
        preprocessor["is_graph_level"] = header["level"] == "graph"

    stages: list[dict[str, Any]] = []
    if weights := header.pop("blend", None):
        if header["level"] == "node":
            prior = targets.get("prior") or [0.0] * len(targets["names"])
            per_component = preprocessor.get("format_version", 2) >= 3
            stages += [{"type": "LabelPropagation", "prior": prior, "per_component": per_component}]
            stages += [{"type": "Stacking", "weights": weights}]
        elif header["level"] == "pair":
            stages += [{"type": "LinkHeuristics"}, {"type": "Stacking", "weights": weights}]
        else:
            stages += [{"type": "Subtrees"}, {"type": "ConvexStacking", "weights": weights}]
    if exponent := targets.pop("boost", None):
        stages += [{"type": "DecisionThreshold", "exponent": exponent}]
    arrays = {
        f"stages/{key}" if key.startswith("subtrees/") else key: array
        for key, array in arrays.items()
    }
    return header | {"stages": stages}, arrays
