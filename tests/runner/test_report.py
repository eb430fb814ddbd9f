import pytest

from migraph.runner import report
from migraph.training import Epoch


@pytest.mark.parametrize("test_score", [0.6, 0.9], ids=["network only", "stacked"])
def test_score_panel_plots_the_reported_test_score(test_score):
    curves = dict.fromkeys(Epoch._fields, (0, 0, 0))
    curves |= {"val_score": [0.5, 0.7, 0.6], "test_score": [0.4, 0.6, 0.8]}
    runs = [{"curves": curves, "best_epoch": 2, "val": 0.7, "test": test_score}]
    figure = report.plot_curves({"name": "n", "data": "d", "metric": "accuracy", "runs": runs})
    _, score_axes = figure.axes
    (line,) = (
        line
        for line in score_axes.lines
        if line.get_label().startswith("test") and f"{100 * test_score:.2f}" in line.get_label()
    )
    assert [2, test_score] in line.get_xydata().tolist()
