import jax

import migraph as mg


def test_classes_with_equal_fields_have_distinct_treedefs():
    G = mg.operators.identity(mg.from_edges([0], [1]))
    assert jax.tree.structure(G + G) != jax.tree.structure(G @ G)
    assert jax.tree.structure(mg.activations.relu) != jax.tree.structure(mg.activations.tanh)
