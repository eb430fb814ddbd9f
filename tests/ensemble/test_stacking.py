import numpy as np
import pytest
from numpy.testing import assert_array_equal

from migraph.ensemble.stacking import ConvexStacking, Stacking
from migraph.ensemble.stage import Predictions
from migraph.training import GraphTask, NodeTask


def test_few_minority_labels_keep_base_prediction_weights_small(rng):
    predictions = list(rng.normal(size=(16, 120, 2)))
    predictions[0] = np.tile([2.0, -1.5], (120, 1))
    labels = (np.arange(120) < 4).astype(int)
    weights = Stacking.fit_weights(NodeTask("classification"), predictions, labels)
    assert np.abs(weights[1:]).max() < 0.15


@pytest.mark.parametrize("exact_index", [0, 1])
def test_exact_model_gets_the_full_weight_even_with_few_labels(rng, exact_index):
    labels = rng.normal(size=(12, 1))
    predictions = [labels * (index == exact_index) for index in range(2)]
    weights = ConvexStacking.fit_weights(GraphTask("regression"), predictions, labels)
    assert weights[exact_index] == 1


def test_rows_outside_the_mask_keep_their_outputs():
    predictions = Predictions(np.ones((2, 1)), [np.full((2, 1), 10.0)], np.array([True, False]))
    assert_array_equal(Stacking((2.0, 0.5)).predict(predictions, None).outputs, [[7], [1]])
