import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

from migraph.training import score

SKLEARN_METRICS = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
}


@pytest.mark.parametrize("metric", SKLEARN_METRICS)
@given(seed=st.integers(0, 1000))
def test_metrics_match_scikit_learn_with_ties_and_missing_labels(metric, seed):
    rng = np.random.default_rng(seed)
    outputs = rng.normal(size=(40, 2)).round(1)
    labels = rng.integers(0, 2, (40, 2)).astype(float)
    labels[:5, 0] = np.nan
    column_scores = (
        SKLEARN_METRICS[metric](labels[5:, 0], outputs[5:, 0]),
        SKLEARN_METRICS[metric](labels[:, 1], outputs[:, 1]),
    )
    assert_allclose(score(metric, outputs, labels), np.mean(column_scores))


def test_roc_auc_uses_logit_difference_and_raises_on_single_class():
    logits = np.array([[5.0, 5.5], [0, 2], [9, 8]])
    assert score("roc_auc", logits, np.array([0, 1, 0])) == 1
    with pytest.raises(ValueError, match="undefined"):
        score("roc_auc", logits, np.zeros(3, int))


@pytest.mark.parametrize("metric", ["accuracy", *SKLEARN_METRICS])
@pytest.mark.parametrize("output_shape", [(50,), (50, 1)])
@pytest.mark.parametrize("label_shape", [(50,), (50, 1)])
def test_one_output_column_matches_scikit_learn(metric, output_shape, label_shape, rng):
    labels = rng.integers(2, size=50)
    outputs = labels - 0.5 + rng.normal(size=50)
    if metric == "accuracy":
        expected = metrics.accuracy_score(labels, outputs > 0)
    else:
        expected = SKLEARN_METRICS[metric](labels, outputs)
    actual = score(metric, outputs.reshape(output_shape), labels.reshape(label_shape))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "average_precision"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_score_ignores_missing_class_labels(metric, class_count, rng):
    outputs = rng.normal(size=(60, class_count))
    labels = np.arange(60) % class_count
    expected = score(metric, outputs[20:], labels[20:])
    for sentinel in -1, np.nan:
        assert score(metric, outputs, np.r_[[sentinel] * 20, labels[20:]]) == expected


@pytest.mark.parametrize(
    ("metric", "output_shape", "labels", "message"),
    [
        ("rmse", (4, 2), [0, 1, 0, 1], r"shape \(4, 2\) and labels of shape \(4,\)"),
        ("accuracy", (4, 3), [[0], [1], [2], [1]], r"labels of shape \(4, 1\)"),
        ("accuracy", (4, 2), [1], r"labels of shape \(1,\)"),
        ("accuracy", (4, 2), [1, 2, 1, 2], "from 0 to 1; got 2"),
        ("roc_auc", (4, 1), [-1, 1, -1, 1], "from 0 to 1; got -1"),
        ("accuracy", (2, 2), [-1, -1], "all labels are missing"),
        ("f1", (2, 2), [0, 1], "metric is 'f1'"),
    ],
)
def test_score_rejects_invalid_arguments(metric, output_shape, labels, message):
    with pytest.raises(ValueError, match=message):
        score(metric, np.ones(output_shape), np.array(labels))
