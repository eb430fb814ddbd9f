"""Small, ill-conditioned but well-posed problems, each determined by its seed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

NODE_COUNT = 48
EDGE_COUNT = 384  # edges of weight zero fill the rest
GRAPH_COUNT = 4  # in a batch, of which the last is padding
DECADES = 20  # how far from 1 an outlier or a component may lie


class SolveConfig(NamedTuple):
    """The static arguments of a solve. There are few setups, to limit compile time."""

    solver: str
    activation: str
    tol: float
    width: int = 4
    batched: bool = False
    monotone: bool = False  # the half Laplacian, in place of the normalized adjacency


AUTO = (
    SolveConfig("Auto", "relu", 1e-5),
    SolveConfig("Auto", "relu", 1e-3, batched=True),
    SolveConfig("Auto", "relu", 1e-4, monotone=True),
    SolveConfig("Auto", "leaky_relu", 1e-4, width=3, batched=True),
    SolveConfig("Auto", "leaky_relu", 1e-3, width=5),
    SolveConfig("Auto", "tanh", 1e-4),
    SolveConfig("Auto", "tanh", 1e-5, width=3, batched=True, monotone=True),
    SolveConfig("Auto", "identity", 1e-4, width=2),
    SolveConfig("Auto", "identity", 1e-5, batched=True),
)
OTHERS = (
    SolveConfig("Picard", "relu", 1e-4, batched=True),
    SolveConfig("ForwardBackward", "tanh", 1e-3, batched=True),
    SolveConfig("DouglasRachford", "leaky_relu", 1e-4, monotone=True),
    SolveConfig("PeacemanRachford", "identity", 1e-5),
    SolveConfig("Anderson", "relu", 1e-4, batched=True),
)
SETUPS = 2 * AUTO + OTHERS


class Problem(NamedTuple):
    """Z = σ(G Z W + B), and a cotangent for Z. `adjacency[receiver, sender]` is a weight."""

    setup: SolveConfig
    adjacency: np.ndarray
    n_node: np.ndarray
    W: np.ndarray
    B: np.ndarray
    cotangent: np.ndarray

    def get_padded_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return senders, receivers and weights, padded with self loops of weight zero."""
        receivers, senders = np.nonzero(self.adjacency)
        padding = 0, EDGE_COUNT - len(senders)
        return (
            np.pad(senders, padding, constant_values=NODE_COUNT - 1),
            np.pad(receivers, padding, constant_values=NODE_COUNT - 1),
            np.pad(self.adjacency[receivers, senders], padding),
        )


def generate_problem(seed: int) -> Problem:
    setup = SETUPS[seed % len(SETUPS)]
    rng = np.random.default_rng(seed)
    # The node ranges between these bounds share no edge. In a batch, each is a graph.
    cuts = (
        1 + rng.permutation(NODE_COUNT - 1)[: GRAPH_COUNT - 1 if setup.batched else rng.integers(3)]
    )
    bounds = np.r_[0, np.sort(cuts), NODE_COUNT]
    components = [slice(*limits) for limits in pairwise(bounds[:-1] if setup.batched else bounds)]

    adjacency = np.zeros((NODE_COUNT, NODE_COUNT), np.float32)
    B, cotangent = np.zeros((2, NODE_COUNT, setup.width), np.float32)
    for component in components:
        size = component.stop - component.start
        adjacency[component, component] = _draw_adjacency(rng, size, setup.monotone)
        B[component], cotangent[component] = (_draw_rows(rng, size, setup.width) for _ in range(2))
    W = (_draw_monotone_weight if setup.monotone else _draw_weight)(rng, setup.width).astype(
        np.float32
    )
    n_node = np.diff(bounds) if setup.batched else np.array([NODE_COUNT])
    return Problem(setup, adjacency, n_node, W, B, cotangent)


def _draw_adjacency(rng: Generator, size: int, monotone: bool) -> np.ndarray:
    """Draw a path, a hub, random edges, or two of these; symmetric if `monotone`."""
    has_edge = np.zeros((size, size), bool)
    for shape in rng.choice(["path", "hub", "random"], rng.integers(1, 3)):
        if shape == "path":
            has_edge |= np.eye(size, k=-1, dtype=bool)
        elif shape == "hub":
            (has_edge if rng.random() < 0.5 else has_edge.T)[rng.integers(size)] = True
        else:
            has_edge[tuple(rng.integers(size, size=(2, rng.integers(size, 3 * size // 2 + 1))))] = (
                True
            )
    np.fill_diagonal(has_edge, not monotone and rng.random() < 0.5)
    weights = has_edge * 10 ** (rng.choice([0, 0, 1, 3]) * rng.uniform(-1, 1, has_edge.shape))
    if rng.random() < 0.2:  # a node without edges
        isolated_node = rng.integers(size)
        weights[isolated_node] = weights[:, isolated_node] = 0
    return np.maximum(weights, weights.T) if monotone or rng.random() < 0.6 else weights


def _draw_rows(rng: Generator, size: int, width: int) -> np.ndarray:
    """Draw the rows of B, or of a cotangent, for one component."""
    rows = rng.normal(size=(size, width)) + rng.choice([0, 0, 1])
    if rng.random() < 0.3:  # zero on most nodes
        rows[rng.permutation(size)[rng.integers(1, 4) :]] = 0
    scaling = rng.choice(["none", "outliers", "whole", "each"])
    if scaling == "outliers":
        rows[rng.integers(size, size=2)] *= 10 ** rng.uniform(-DECADES, DECADES, (2, 1))
    elif scaling == "whole":
        rows *= 10 ** rng.uniform(-DECADES, DECADES)
    elif scaling == "each":
        rows *= 10 ** rng.uniform(-4, 4, (size, 1))
    return rows


def _draw_weight(rng: Generator, width: int) -> np.ndarray:
    """Draw a W with ‖W‖₂ from 0.5 to 0.9999, or a non-normal one with a Perron root below 1."""
    kind = rng.choice(["near+I", "near-I", "rotation", "general", "far from normal"])
    W = rng.normal(size=(width, width))
    if kind == "far from normal":
        if rng.random() < 0.5:
            return np.triu(W, 1) * 10 ** rng.uniform(0, 1) + np.diag(rng.uniform(-0.8, 0.8, width))
        scales = 10 ** rng.uniform(-1, 1, width)
        W *= rng.uniform(0.1, 0.9) / np.abs(np.linalg.eigvals(np.abs(W))).max()
        return scales[:, None] * W / scales
    if kind == "rotation":
        W = np.linalg.qr(W)[0]
    elif kind != "general":
        W = np.eye(width) + 10 ** rng.uniform(-4, -1) * (W - W.T)
        W = -W if kind == "near-I" else W
    return (1 - 10 ** rng.uniform(-4, np.log10(0.5))) * W / np.linalg.norm(W, 2)


def _draw_monotone_weight(rng: Generator, width: int) -> np.ndarray:
    """Draw W = (1 − m) I − CCᵀ + F − Fᵀ."""
    C, F = rng.normal(size=(2, width, width)) * 10 ** rng.uniform(-1.5, 0.3, (2, 1, 1))
    return (1 - 10 ** rng.uniform(-3, -0.3)) * np.eye(width) - C @ C.T + F - F.T
