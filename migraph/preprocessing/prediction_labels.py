"""Read the observed labels that are passed to a trained model."""

from typing import Any

import numpy as np
import pandas as pd

from migraph.io.attributed_graph import AttributedGraph
from migraph.io.label_arrays import SENTINELS, align_to_nodes, get_column_names, select_columns
from migraph.preprocessing.target_encoder import TargetEncoder


def read_prediction_labels(
    label: Any, encoder: TargetEncoder, network: AttributedGraph, graph: Any, nodes: Any
) -> pd.DataFrame:
    """Return the labels in a trained model's `label` argument. An empty list means none."""
    names = get_column_names(label)
    if names is None:
        return mask_sentinels(align_to_nodes(label, network, graph, nodes), encoder)
    if names:
        return select_columns(network.nodes, names)
    return pd.DataFrame(np.nan, network.nodes.frame.index, encoder.columns)


def mask_sentinels(labels: pd.DataFrame, encoder: TargetEncoder) -> pd.DataFrame:
    """Replace sentinel values in `labels` by NaN, unless they are classes or regression targets."""
    sentinels = [value for value in SENTINELS if str(value) not in encoder.names]
    return labels if encoder.task == "regression" else labels.mask(labels.isin(sentinels))
