import pytest

from migraph.runner import results


def test_test_selected_scores_use_the_mean_curve_or_each_fold():
    runs = [{"curves": {"test_score": curve}} for curve in ([0.9, 0.7, 0.1], [0.2, 0.8, 0.3, 1.0])]
    accuracies = results.compute_test_selected_scores(runs, "accuracy")
    assert accuracies["mean_curve"]["mean"] == pytest.approx(0.75)
    assert accuracies["each_fold"]["mean"] == pytest.approx(0.95)
    assert results.compute_test_selected_scores(runs, "mae")["mean_curve"]["mean"] == pytest.approx(
        0.2
    )
