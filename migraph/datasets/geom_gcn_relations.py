"""The edge relations that Pei et al. 2020 derived for Geom-GCN from node embeddings."""

from dataclasses import replace

import numpy as np

from migraph.datasets.dataset import DataError, Dataset
from migraph.datasets.files import translate_data_errors
from migraph.datasets.load import data_root, normalize_dataset_name
from migraph.graphs import from_edges

SPACES = ("graph", "latent_space")
DIRECTION_COUNT = 4


def load_relation_edges(data: Dataset, embedding: str) -> Dataset:
    """Replace the edges of `data` by those of the relation file for `embedding`.

    The edge features are the one-hot encoding of the eight relations.
    """
    filename = f"outf_nodes_space_relation_{normalize_dataset_name(data.name)}_{embedding}.txt"
    path = data_root() / "geom_gcn_relations" / filename
    if not path.exists():
        raise DataError(
            f"{path} is missing. Copy it from the directory structural_neighborhood of "
            "https://github.com/graphdml-uiuc-jlu/geom-gcn."
        )
    with translate_data_errors(path):
        rows = [line.replace(",", " ").split() for line in path.read_text().splitlines()[1:]]
        senders, receivers, spaces, directions = np.array(rows).T
        space_indices = np.array([SPACES.index(space) for space in spaces])
        relations = DIRECTION_COUNT * space_indices + directions.astype(int)
        graph = from_edges(senders.astype(int), receivers.astype(int), nodes=data.graph.nodes)
        features = np.eye(len(SPACES) * DIRECTION_COUNT, dtype=np.float32)[relations]
    return replace(data, graph=graph._replace(edges={"features": features}))
