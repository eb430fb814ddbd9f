"""Compare sharded and single-device solves. As a script, it runs in several processes."""

import jax
import numpy as np
from numpy.testing import assert_allclose

import migraph as mg
from migraph import sharding
from tests.helpers import reference


def check_solve(graph_kind, build_operator, solver, devices):
    """Compare the solution and its gradients. The node count is prime, so shards are padded."""
    rng = np.random.default_rng(0)
    graph = reference.make_random_graph(rng, graph_kind, size=37, pairs=70)
    W = reference.make_rotation(rng, 3, 0.7)
    B, cotangent = rng.normal(size=(2, 37, 3))
    layout = sharding.partition(graph, devices)

    @jax.jit
    def solve_with_gradients(G, W, B, cotangent):
        def compute_solution(W, B):
            return mg.solve(G, W, B, solver=solver, tol=5e-7).value

        value, pullback = jax.vjp(compute_solution, W, B)
        return value, *pullback(cotangent)

    G = build_operator(graph)
    expected = solve_with_gradients(G, W, B, cotangent)
    value, dW, dB = solve_with_gradients(
        sharding.shard(G, layout), W, layout.split(B), layout.split(cotangent)
    )
    assert value.addressable_shards[0].data.shape == (layout.rows_per_device, 3)
    actual = layout.join(value), np.asarray(sharding.replicate(layout.mesh, dW)), layout.join(dB)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, atol=1e-5, rtol=1e-5)


if __name__ == "__main__":
    from migraph.cli import devices

    mesh, _ = devices.initialize_devices()
    for graph_kind, solver in (
        ("directed", mg.solvers.Auto()),
        ("undirected", mg.solvers.Anderson()),
    ):
        check_solve(graph_kind, mg.operators.normalized_adjacency, solver, mesh)
    print("agreed on", jax.process_count(), "processes")
