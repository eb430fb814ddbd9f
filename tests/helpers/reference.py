"""Dense float64 NumPy versions of the mathematics, which share no code with the library."""

import numpy as np

import migraph as mg

ACTIVATIONS = {
    "relu": (mg.activations.relu, lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "leaky": (
        mg.activations.leaky_relu(0.2),
        lambda x: np.where(x > 0, x, 0.2 * x),
        lambda x: np.where(x > 0, 1, 0.2),
    ),
    "tanh": (mg.activations.tanh, np.tanh, lambda x: np.cosh(x) ** -2),
    "identity": (mg.activations.identity, lambda x: x, np.ones_like),
}


def make_random_graph(rng, kind="undirected", size=8, pairs=11, features=0):
    """Return a weighted graph with one isolated node. The shapes depend only on the arguments."""
    low, high = np.triu_indices(size - 1, 1)
    pair_indices = rng.choice(len(low), pairs, replace=False)
    low, high = low[pair_indices], high[pair_indices]
    weights = rng.uniform(0.3, 2, 2 * pairs)
    if kind == "undirected":
        weights[pairs:] = weights[:pairs]
    senders, receivers = np.r_[low, high], np.r_[high, low]
    if kind == "directed":  # some edges go one way only, and one is a self loop
        senders[-3:], receivers[-3:] = low[:3], [*high[:2], low[2]]
    if kind == "acyclic":
        senders, receivers = np.r_[low, low], np.r_[high, high]
    permutation = rng.permutation(size)
    nodes = rng.normal(size=(size, features))
    return mg.from_edges(permutation[senders], permutation[receivers], size, nodes, weights)


def build_adjacency(graph, self_loops=False):
    """Return the dense adjacency, indexed as A[receiver, sender]."""
    size = int(np.sum(graph.n_node))
    A = np.zeros((size, size))
    weights = 1.0 if graph.edges is None else np.asarray(graph.edges, float).ravel()
    np.add.at(A, (np.asarray(graph.receivers), np.asarray(graph.senders)), weights)
    if self_loops:
        loopless_nodes = np.flatnonzero(np.diag(A) == 0)
        A[loopless_nodes, loopless_nodes] = 1
    return A


def normalize_adjacency(A):
    scale = np.sqrt(np.outer(A.sum(1), A.sum(0)))
    return np.divide(A, scale, out=np.zeros_like(A), where=scale > 0)


def build_normalized_adjacency(graph, self_loops=True):
    return normalize_adjacency(build_adjacency(graph, self_loops))


def build_half_laplacian(graph):
    G = build_normalized_adjacency(graph, False)
    return (np.eye(len(G)) - G) / 2


def build_diffusion(graph, order):
    A = build_adjacency(graph)
    return normalize_adjacency(sum(np.linalg.matrix_power(A, k) for k in range(1, order + 1)))


def solve_equilibrium(G, W, B, activation="relu"):
    """Solve Z = σ(G Z W + B) by Newton's method on the Kronecker form."""
    _, sigma, slope = ACTIVATIONS[activation]
    T, b = np.kron(G, np.asarray(W, float).T), np.asarray(B, float).ravel()
    z = np.zeros_like(b)
    for step in range(500):
        difference = sigma(T @ z + b) - z
        if np.abs(difference).max() < 1e-14 * max(1, np.abs(z).max()):
            return z.reshape(np.shape(B))
        jacobian = np.eye(len(z)) - slope(T @ z + b)[:, None] * T
        z = z + np.linalg.solve(jacobian, difference) * (0.3 if step < 10 else 1)
    raise AssertionError("the reference did not converge")


def compute_residual(G, W, B, Z, activation="relu"):
    Z = np.asarray(Z, float)
    difference = ACTIVATIONS[activation][1](G @ Z @ np.asarray(W, float) + B) - Z
    return np.linalg.norm(difference) / np.linalg.norm(Z)


def compute_finite_differences(function, x, step=1e-6):
    x = np.asarray(x, float)
    perturbations = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape(
        [(function(x + e) - function(x - e)) / (2 * step) for e in perturbations], x.shape
    )


def make_rotation(rng, width, scale):
    return scale * np.linalg.qr(rng.normal(size=(width, width)))[0]


def compute_projector(graph):
    """Return the projection onto M, and all eigenvalues of G, from a dense eigendecomposition."""
    values, vectors = np.linalg.eigh(build_normalized_adjacency(graph))
    basis = vectors[:, values > 1 - 1e-9]
    return basis @ basis.T, values
