"""A synthetic graph of three communities, as the tables that a user might have."""

import numpy as np
import pandas as pd

TOPICS = np.array(["=art", "law", "sport"])


def make_communities(seed=0, size=150, prefix="n"):
    """Return edge and node tables in which neighbours predict the topic better than features."""
    rng = np.random.default_rng(seed)
    topic = rng.integers(3, size=size)
    edge_probability = np.where(topic[:, None] == topic, 18, 0.5) / size
    ids = np.array([f"{prefix}{index}" for index in rng.permutation(size)])
    source, target = np.nonzero(np.triu(rng.random((size, size)) < edge_probability, 1))
    nodes = pd.DataFrame(
        {
            "id": ids,
            "age": 40 + 10 * (topic + rng.normal(size=size) / 2),
            "city": np.where(rng.random(size) < 0.6, np.array(["Oslo", "Rome", "Lima"])[topic], ""),
            "topic": TOPICS[topic],
        }
    )
    return pd.DataFrame({"source": ids[source], "target": ids[target]}), nodes
