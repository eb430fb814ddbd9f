"""Infer the source and target columns of an edge list from the column names."""

import re
from typing import NamedTuple

import numpy as np

from migraph.datasets.dataset import DataError
from migraph.io.options import Options
from migraph.io.table import UNNAMED_PREFIX, Table, format_names, is_index_name, normalize_name

# Tokens in the names of the two endpoint columns, such as "source_id" or "FromNodeId".
ENDPOINT_TOKEN_PAIRS = (
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("origin", "destination"),
    ("parent", "child"),
    ("citing", "cited"),
    ("follower", "followee"),
    ("follower", "followed"),
    ("start", "end"),
    ("head", "tail"),
    ("u", "v"),
)
AMBIGUOUS_TOKENS = "start", "head", "u"  # these may also name timestamps or other attributes
# Tokens that suggest that the endpoints have different node types, or the same type.
ITEM_TOKENS = {
    *("item", "movie", "film", "product", "book"),
    *("song", "track", "artist", "game", "business"),
}
PEER_TOKENS = {"friend", "neighbor", "neighbour", "contact", "partner", "peer", "other", "follower"}


class EndpointColumns(NamedTuple):
    """The names of the source and target columns of an edge list."""

    source: str
    target: str


def select_endpoint_columns(edges: Table, options: Options) -> EndpointColumns:
    """Return the columns `options.source` and `options.target`, or infer them from `edges`."""
    if options.source and options.target:
        return EndpointColumns(
            edges.require_column(options.source), edges.require_column(options.target)
        )
    names = get_named_columns(edges)
    if edges.has_header and (
        endpoints := match_endpoint_names(names, options) or match_leading_pair(names)
    ):
        return endpoints
    weight_column = edges.find_column(options.weight or "weight", "weights")
    candidates = [name for name in names if name != weight_column]
    id_columns = [name for name in names if "id" in _tokenize_name(name)]
    starts_with_id_pair = options.bipartite and id_columns == names[:2]
    is_weighted_triple = len(candidates) == 3 and not edges.has_header
    if len(candidates) == 2 or starts_with_id_pair or is_weighted_triple:
        return EndpointColumns(candidates[0], candidates[1])

    if len(candidates) < 2:
        hint = "An edge list needs two columns of node ids."
    elif edges.has_header:
        example = f"source={candidates[0]!r}, target={candidates[1]!r}"
        hint = f"Pass `source` and `target`, for example {example}."
    else:
        hint = "Pass `source` and `target` by 1-based position, for example source=1, target=2."
    if 0 <= len(names) - len(edges.frame) <= 1:
        hint += " If this is an adjacency matrix, pass it as an array."
    raise DataError(
        f"{edges.name}: cannot infer the source and target columns from {format_names(names)}. "
        + hint
    )


def get_named_columns(edges: Table) -> list[str]:
    """Return the column names of `edges`, except for a row index and unnamed columns."""
    first_name, *other_names = edges.frame.columns
    names = [name for name in other_names if not name.startswith(UNNAMED_PREFIX)]
    return names if is_index_name(first_name) else [first_name, *names]


def match_endpoint_names(names: list[str], options: Options) -> EndpointColumns | None:
    """Return the endpoint columns if `options` or `ENDPOINT_TOKEN_PAIRS` identify them uniquely."""
    if options.source and not options.source.isdecimal():
        expected_keys = {normalize_name(options.source), normalize_name(options.target)}
        if expected_keys <= set(map(normalize_name, names)):
            return EndpointColumns(options.source, str(options.target))
        return None
    for source_token, target_token in ENDPOINT_TOKEN_PAIRS:
        candidates = names
        if source_token in AMBIGUOUS_TOKENS:
            candidates = [name for name in names if "id" in _tokenize_name(name)]
        sources = _filter_by_token(candidates, source_token)
        targets = _filter_by_token(candidates, target_token)
        if len(sources) == len(targets) == 1:
            return EndpointColumns(sources[0], targets[0])
    return None


def match_leading_pair(names: list[str]) -> EndpointColumns | None:
    """Return the first two `names` if they match: u and v, or gene1 and gene2 without gene3."""
    first, second, third, *_ = *map(normalize_name, names), "", "", ""
    is_token_pair = first in AMBIGUOUS_TOKENS and (first, second) in ENDPOINT_TOKEN_PAIRS
    match = re.fullmatch(r"(.*)[01a](.*) \1[12b]\2", f"{first} {second}")
    is_numbered_pair = match and not re.fullmatch(rf"{re.escape(match[1])}[23c].*", third)
    return EndpointColumns(names[0], names[1]) if is_token_pair or is_numbered_pair else None


def check_id_namespaces(
    edges: Table, endpoints: EndpointColumns, senders: np.ndarray, receivers: np.ndarray
) -> None:
    """Raise a `DataError` if columns whose names suggest two node types have a common id.

    For example, userId 3 and movieId 3 may be one node or two.
    """
    source_tokens, target_tokens = map(_tokenize_name, endpoints)
    has_item_endpoint = ITEM_TOKENS & (source_tokens ^ target_tokens)
    suggests_two_types = has_item_endpoint or (source_tokens & target_tokens) == {"id"}
    suggests_one_type = (
        PEER_TOKENS & (source_tokens | target_tokens)
        or match_endpoint_names(list(endpoints), Options())
        or match_leading_pair(list(endpoints))
    )
    if suggests_two_types and not suggests_one_type:
        edges.raise_for_rows(
            np.isin(receivers, senders),
            endpoints.target,
            f"also occurs in column {endpoints.source!r}. Pass bipartite=True if the two columns "
            "have different node types, or bipartite=False if they have the same type.",
        )


def _filter_by_token(names: list[str], token: str) -> list[str]:
    return [name for name in names if _tokenize_name(name) - {"id", "node", "nodeid"} == {token}]


def _tokenize_name(name: str) -> set[str]:
    tokens = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", re.sub(r"\(.*\)", "", name))
    return {token.lower() for token in tokens}
