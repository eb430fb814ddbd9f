"""The tables of benchmarks.peers, and its failed checks."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from benchmarks.common import measure
from benchmarks.common.hardware_limits import FRACTION_COLUMNS, format_fractions

PEERS = {
    "tuned": "(b) tuned PyTorch",
    "replayed": "(b) as a CUDA graph",
    "usual": "(a) PyG, TorchDEQ",
    "jraph": "(c) jraph",
}
TABLES = {
    "solves": ("Solve and gradient", "weight"),
    "steps": ("Training step", "model"),
    "models": ("Training other models", "model"),
}

Row = dict[str, Any]


class Case(NamedTuple):
    """A row of one of the tables.

    Attributes:
        run: measures the row, given the seconds to spend on each implementation.
        compile: compiles migraph's programs beforehand, which `run` otherwise does.
    """

    table: str
    width: int
    detail: str
    run: Callable[[float], Row]
    compile: Callable[[], Any]


def format_title(row: Row) -> str:
    return f"{row['graph']}, width {row['width']}, {row['detail']}"


def print_tables(rows: list[Row]) -> None:
    for table in TABLES:
        if table_rows := [row for row in rows if row["table"] == table]:
            _print_table(table, table_rows)
            if table != "models":
                _print_summary(table_rows)


def list_failed_checks(rows: list[Row]) -> list[str]:
    return [
        f"{format_title(row)}: {PEERS.get(peer, peer)} is at {ratio:.3g} times "
        f"the bound on its {check}."
        for row in rows
        for peer, checks in row["checks"].items()
        for check, ratio in checks.items()
        if ratio > 1
    ]


def _print_table(table: str, rows: list[Row]) -> None:
    heading, detail = TABLES[table]
    peers = _list_peers(rows)
    columns = ["graph", "width", detail, "migraph", *(PEERS[peer] for peer in peers)]
    if table == "solves":
        columns += ["our passes", "those of (b)", *FRACTION_COLUMNS]
    measure.print_header(f"{heading}, in ms (and as a multiple of ours)", *columns)
    for row in rows:
        times = row["seconds"]
        cells = [
            row["graph"],
            row["width"],
            row["detail"],
            measure.format_milliseconds(times["migraph"]),
        ]
        cells += [
            f"{measure.format_milliseconds(times[peer])} ({_compute_speedup(row, peer):.1f}x)"
            if peer in times
            else "–"
            for peer in peers
        ]
        if table == "solves":
            cells += [
                f"{row['passes']['migraph']:.1f}",
                row["passes"]["tuned"],
                *format_fractions(row),
            ]
        measure.print_row(*cells)


def _print_summary(rows: list[Row]) -> None:
    columns = (
        "peer",
        "weight or model",
        "cases",
        "geometric mean",
        "without the chains",
        "worst case",
    )
    measure.print_header("Each peer's time as a multiple of ours", *columns)
    details = dict.fromkeys(row["detail"] for row in rows)
    for peer, detail in product(_list_peers(rows), details):
        peer_rows = [row for row in rows if peer in row["seconds"] and row["detail"] == detail]
        if not peer_rows:
            continue
        cyclic = [row for row in peer_rows if row["graph"] != "chains"]
        means = (
            f"{measure.compute_geometric_mean(_compute_speedup(row, peer) for row in subset):.2f}x"
            if subset
            else "–"
            for subset in (peer_rows, cyclic)
        )
        min_speedup, worst_title = min(
            (_compute_speedup(row, peer), format_title(row)) for row in peer_rows
        )
        measure.print_row(
            PEERS[peer], detail, len(peer_rows), *means, f"{min_speedup:.2f}x: {worst_title}"
        )


def _list_peers(rows: list[Row]) -> list[str]:
    return [peer for peer in PEERS if any(peer in row["seconds"] for row in rows)]


def _compute_speedup(row: Row, peer: str) -> float:
    return row["seconds"][peer] / row["seconds"]["migraph"]
