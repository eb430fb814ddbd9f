"""Compute the logits of node pairs from a link model's vectors and stages."""

from typing import NamedTuple

import numpy as np

from migraph.ensemble.inner_products import compute_inner_products
from migraph.ensemble.link_heuristics import PairFeatures, PairQuery
from migraph.ensemble.stage import Stage, apply_stages


class PairScorer(NamedTuple):
    """Computes link logits. Nodes are indexed by their row in `vectors`."""

    stages: tuple[Stage, ...]
    vectors: np.ndarray
    features: PairFeatures

    def score_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return a column with the logit of each pair."""
        outputs = compute_inner_products(self.vectors, pairs)[:, None]
        if not len(pairs):
            return outputs
        return apply_stages(self.stages, outputs, PairQuery(self.features, pairs))

    def score_sources(self, sources: slice) -> np.ndarray:
        """Return a row of logits per source, with a column per node."""
        outputs = self.vectors[sources] @ self.vectors.T
        return apply_stages(self.stages, outputs, PairQuery(self.features, sources))

    def permute_nodes(self, order: np.ndarray) -> "PairScorer":
        """Return a scorer whose node i is node `order[i]` of this one."""
        return PairScorer(self.stages, self.vectors[order], self.features.permute_nodes(order))
