import pytest

from migraph.runner import published
from migraph.runner.configs import registry
from migraph.runner.configs.catalogue import CITATION_DATASETS


def list_published_scores():
    """Return each score of the slides, in %, with the name of the config that reports it."""
    scores = []
    for dataset, rows in published.SCORES_BY_DEPTH.items():
        for model, row in rows.items():
            for depth, score in zip(published.DEPTHS, row, strict=True):
                scores.append((f"{dataset}_{model}_{depth}", score))
    for datasets, rows in published.SCORES_BY_DATASET.items():
        for model, row in rows.items():
            suffix = "_10splits" if model == "gcnii" and datasets == CITATION_DATASETS else ""
            for dataset, score in zip(datasets, row, strict=True):
                if score is not None:
                    scores.append((f"{dataset}_{model}{suffix}", score))
    return scores


def test_every_published_score_is_reported_by_a_config():
    for config, score in list_published_scores():
        name = registry.parse_config_name(config)
        assert published.get_published_score(name, registry.build_config(name)) == pytest.approx(
            score / 100
        )
