"""Find each source's best new links: among all pairs, or among candidates in a large graph."""

from collections.abc import Callable

import jax
import numpy as np
from scipy.sparse import csr_array, eye_array

from migraph.estimators.link_candidates import (
    PathSearch,
    build_candidate_set,
    find_highest_degree_targets,
    find_landmark_targets,
    find_nearest_neighbours,
    normalize_rows,
    select_largest,
)
from migraph.estimators.link_scorer import PairScorer
from migraph.graphs.colour_refinement import hash_uint64
from migraph.preprocessing.base import LinkGraph

MAX_EXHAUSTIVE_NODES = 5_000
SOURCES_PER_BLOCK = 256
# Each block of candidates visits the neighbours of the hubs again, so their number is bounded.
MAX_CANDIDATE_BLOCKS = 64
MIN_CANDIDATE_COUNT = 10
SIMILAR_SOURCE_COUNT = 6
REFINEMENT_ROUNDS = 2


def rank_new_links(
    scorer: PairScorer, links: LinkGraph, node_types: np.ndarray | None, top: int
) -> np.ndarray:
    """Return each source's `top` pairs that are not links, and join different `node_types`.

    The pairs are sorted by source, and then by descending logit.
    """
    node_count = len(scorer.vectors)
    if top < 1:
        raise ValueError(f"top is {top}; it must be at least 1.")
    top = min(top, node_count)
    if node_count <= MAX_EXHAUSTIVE_NODES:
        pairs = _rank_all_pairs(scorer, node_types, top)
    else:
        # In this order, samples, ties and rounding errors do not depend on the input's row order.
        order = np.argsort(hash_uint64(links.node_hashes), kind="stable")
        ordered_types = None if node_types is None else node_types[order]
        pairs = order[_rank_candidates(scorer.permute_nodes(order), ordered_types, top)]
        pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    return pairs[~links.is_target_only[pairs[:, 0]]]


def _rank_all_pairs(scorer: PairScorer, node_types: np.ndarray | None, top: int) -> np.ndarray:
    excluded = _build_excluded_pairs(scorer)
    blocks = []
    for start in range(0, len(scorer.vectors), SOURCES_PER_BLOCK):
        sources = slice(start, start + SOURCES_PER_BLOCK)
        logits = scorer.score_sources(sources)
        logits[excluded[sources].nonzero()] = -np.inf
        if node_types is not None:
            logits[node_types[sources, None] == node_types] = -np.inf
        top_logits, top_targets = map(np.asarray, jax.lax.top_k(logits, top))
        is_candidate = np.isfinite(top_logits)
        blocks.append([start + is_candidate.nonzero()[0], top_targets[is_candidate]])
    return np.hstack(blocks).T


def _rank_candidates(scorer: PairScorer, node_types: np.ndarray | None, top: int) -> np.ndarray:
    """Rank the proposed candidates, then repeatedly add the best targets of similar sources."""
    node_count = len(scorer.vectors)
    count = max(top, MIN_CANDIDATE_COUNT)
    types = np.zeros(node_count, bool) if node_types is None else node_types
    target_types = types if node_types is None else ~types
    excluded = _build_excluded_pairs(scorer)
    block_size = max(4 * SOURCES_PER_BLOCK, -(-node_count // MAX_CANDIDATE_BLOCKS))

    starts = range(0, node_count, block_size)
    # Per block: the pairs that need no scoring, and the best pairs so far with their logits.
    skipped = [excluded[start : start + block_size] for start in starts]
    best_pairs = [np.zeros((0, 2), int) for _ in starts]
    best_logits = [np.zeros(0, np.float32) for _ in starts]

    def select_best(find_candidates: Callable[[slice], csr_array]) -> np.ndarray:
        for block, start in enumerate(starts):
            candidates = find_candidates(slice(start, start + block_size)) > skipped[block]
            candidates.sort_indices()
            skipped[block] += candidates
            pairs = np.column_stack(candidates.nonzero()) + np.array([start, 0])
            pairs = pairs[target_types[pairs[:, 0]] == types[pairs[:, 1]]]
            logits = np.concatenate([best_logits[block], scorer.score_pairs(pairs)[:, 0]])
            pairs = np.vstack([best_pairs[block], pairs])
            kept = select_largest(pairs[:, 0] - start, logits, 2 * count)
            best_pairs[block], best_logits[block] = pairs[kept], logits[kept]
        return np.vstack(best_pairs)

    paths = PathSearch(scorer.features.adjacency)
    proposed = find_highest_degree_targets(excluded, count, types, target_types)
    proposed += find_landmark_targets(scorer, 2 * count, types, target_types)
    for x in scorer.vectors, scorer.features.embeddings[0]:
        proposed += find_nearest_neighbours(x, 2 * count, excluded, types, target_types)
    pairs = select_best(lambda rows: proposed[rows] + paths.find_candidates(rows, 3 * count))

    identity = eye_array(node_count, dtype=bool, format="csr")
    directions = normalize_rows(scorer.vectors)
    similar = find_nearest_neighbours(directions, SIMILAR_SOURCE_COUNT, identity, types, types)

    def refine_pairs(pairs: np.ndarray) -> np.ndarray:
        best = build_candidate_set(pairs[:, 0], pairs[:, 1], node_count)
        symmetric = best + best.T
        return select_best(lambda rows: symmetric[rows] + similar[rows] @ best)

    for _ in range(REFINEMENT_ROUNDS):
        pairs = refine_pairs(pairs)
    positions = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return pairs[positions < top]


def _build_excluded_pairs(scorer: PairScorer) -> csr_array:
    """Return a boolean matrix of the existing links and the self loops."""
    adjacency = scorer.features.adjacency
    return (adjacency + eye_array(adjacency.shape[0])).astype(bool)
