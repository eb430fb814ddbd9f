"""The common representation of one input graph: topology, node ids and attribute tables."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.io.table import Table


@dataclass(frozen=True)
class AttributedGraph:
    """A graph with node and edge attributes. Node i is row i of `nodes`.

    Attributes:
        graph: the edges in input order, and any node features that were passed as a matrix.
        edges: the attribute columns of the edges, with one row per edge.
        edge_matrix: any edge features that were passed as a matrix.
        id_column: the name of the id column in `nodes`.
        is_weighted: whether the input has edge weights.
        log_messages: log messages on how the edges were read.
        is_target_node: the mask of the target partition, if sources and targets have separate ids.
        weight_scale: the factor that converts the weights in `graph` to the input weights.
        has_array_labels: whether the label columns of `nodes` were passed as an array.
    """

    graph: GraphsTuple
    nodes: Table
    edges: Table
    edge_matrix: np.ndarray
    id_column: str
    is_weighted: bool
    log_messages: tuple[str, ...] = ()
    is_target_node: np.ndarray | None = None
    weight_scale: float = 1.0
    has_array_labels: bool = False

    @cached_property
    def ids(self) -> pd.Index:
        """The id of each node. Two id namespaces are prefixed, as in source:3 and target:3."""
        ids = pd.Index(self.nodes.get_text(self.id_column))
        if self.is_target_node is None:
            return ids
        return np.where(self.is_target_node, "target:", "source:") + ids

    @cached_property
    def id_hashes(self) -> np.ndarray:
        """The hash of each id. Random values seeded by it are independent of the other nodes."""
        return pd.util.hash_array(self.ids.to_numpy(object), categorize=False)

    def summarize_input(self) -> list[str]:
        """Return one log line on how the nodes were read, and one on the edges."""
        node_messages = (
            f"{len(self.ids):,} rows",
            f"ids in {self.id_column!r}",
            *self.nodes.log_messages,
        )
        return ["nodes: " + "; ".join(node_messages), "edges: " + "; ".join(self.log_messages)]

    @cached_property
    def sort_order(self) -> np.ndarray:
        """The row indices sorted by id. Models use this order, so the input order has no effect."""
        return self.ids.argsort()

    @cached_property
    def inverse_order(self) -> np.ndarray:
        """The rank of each row by id: the inverse of the sorting permutation."""
        ranks = np.empty(len(self.sort_order), np.int32)
        ranks[self.sort_order] = np.arange(len(ranks))
        return ranks

    def compute_fingerprint(self) -> str:
        """Return a hash of the ids and the undirected edge set, independent of their order."""
        senders = self.inverse_order[self.graph.senders]
        receivers = self.inverse_order[self.graph.receivers]
        high_bits = np.minimum(senders, receivers).astype(np.int64) << 32
        edge_keys = np.sort(high_bits | np.maximum(senders, receivers))
        digest = hashlib.sha256(edge_keys[np.diff(edge_keys, prepend=-1) > 0].data)
        digest.update("\0".join(self.ids[self.sort_order].tolist()).encode())
        return digest.hexdigest()
