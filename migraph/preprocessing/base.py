"""The interfaces between a predictor and the sources of its data."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.datasets.dataset import Dataset, Split
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.utils.serialization import format_fingerprint_input


class OutputRows(NamedTuple):
    """The rows of a prediction table, in the order of the user's input.

    Attributes:
        item_indices: each row's node or graph in the encoded graph, or −1 if it is unreadable.
        ids: the user's id column, or None if the source has none.
        index_labels: a label for each row, which distinguishes node types that share ids.
    """

    item_indices: np.ndarray
    ids: pd.Series | None
    index_labels: pd.Index


class LinkGraph(NamedTuple):
    """The existing links of a source, with its nodes in the order of its `OutputRows`.

    Attributes:
        node_hashes: a hash of each node's id.
        is_target_only: flags the nodes that cannot be the source of a suggested link.
    """

    graph: GraphsTuple
    node_hashes: np.ndarray
    is_target_only: np.ndarray


class Preprocessor[Source](ABC):
    """The fitted transformation from one kind of input to a network's graph and labels.

    `read_source` validates the arguments and returns a `Source`, which all other methods take. A
    subclass is a frozen dataclass under `register_stored_class`, and is saved with the model.

    Attributes:
        targets: the target encoder, or None for link prediction.
    """

    targets: TargetEncoder | None

    @property
    @abstractmethod
    def is_plain(self) -> bool:
        """Whether the network predicts alone, without an ensemble."""

    @abstractmethod
    def read_source(self, graph: Any, nodes: Any, label: Any) -> Source:
        """Read the arguments of a predictor's method. A `Source` is returned unchanged."""

    @abstractmethod
    def transform(self, source: Source) -> GraphsTuple:
        """Return the network's input, without any label features."""

    @abstractmethod
    def encode_labels(self, source: Source) -> np.ndarray:
        """Return the label of each encoded node or graph, in the form that a `Dataset` holds."""

    @abstractmethod
    def get_source_name(self, source: Source) -> str:
        """Return the name of `source` for error messages."""

    @abstractmethod
    def get_output_rows(self, source: Source) -> OutputRows:
        """Return the mapping from the rows of `source` to the encoded nodes or graphs."""

    @abstractmethod
    def find_subsets(
        self, source: Source, split: Split | None, item_keys: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Return the indices of each subset to score, given the training `split` and its keys."""

    def compute_item_keys(self, source: Source) -> np.ndarray | None:
        """Return hashes that identify the items in any order, if `find_subsets` needs them."""
        return None

    def list_warnings(self, source: Source) -> list[str]:
        """Return a message for each problem in `source` that does not prevent prediction."""
        return []

    def prepare_for_inference(self) -> Self:
        """Return the preprocessor to save, without any rule that only serves to resume a run."""
        return self


class SingleGraphPreprocessor[Source](Preprocessor[Source]):
    """A preprocessor for the nodes or the links of one graph."""

    @property
    @abstractmethod
    def label_feature_count(self) -> int:
        """The number of label columns that the network reads after the features."""

    @abstractmethod
    def find_held_out_nodes(
        self, source: Source, split: Split | None, is_scoring: bool
    ) -> np.ndarray:
        """Return the nodes whose labels must not be read, to predict or else to score `source`."""

    @abstractmethod
    def hash_features(self, source: Source) -> np.ndarray:
        """Return a hash of each encoded node's raw features."""

    @abstractmethod
    def read_pairs(self, pairs: Any, source: Source) -> np.ndarray:
        """Return the two row indices of each pair in the edge list `pairs`."""

    @abstractmethod
    def get_link_graph(self, source: Source) -> LinkGraph:
        """Return the existing links of `source`."""

    def find_node_types(self, source: Source) -> np.ndarray | None:
        """Return the node type of each row of `source`, or None if the graph is not bipartite."""
        return None


class TrainingData(NamedTuple):
    """Training data, with the preprocessor that was fitted to it.

    Attributes:
        preprocessor: None for a benchmark set until a split is selected, on which it depends.
        messages: a summary of how the input was read.
        source: the user's graph or collection, as `Preprocessor.read` returns it. None for a
            benchmark set.
    """

    data: Dataset
    preprocessor: Preprocessor | None
    messages: list[str]
    source: Any = None

    def compute_fingerprint(self) -> str:
        """Return a hash of the arrays, and of the ids and column names that they encode."""
        text = self.data.compute_fingerprint() + format_fingerprint_input(self.preprocessor)
        return hashlib.sha256(text.encode()).hexdigest()


def format_split_summary(data: Dataset) -> str:
    """Return the message that reports the subset sizes and the protocol of the first split."""
    subsets = data.splits[0]._asdict()
    sizes = ", ".join(f"{len(indices):,} {name}" for name, indices in subsets.items())
    return f"split: {sizes}; {data.protocol}"
