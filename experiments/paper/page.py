"""Render results.md from the records of results.json."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np

from experiments.paper import records, tables
from experiments.paper.records import Record, RecordByName
from experiments.paper.tables import TABLES, TARGET_SCORES, Grid
from migraph.runner.configs import registry
from migraph.runner.configs.registry import ConfigName
from migraph.runner.published import get_published_score

FINDINGS_HEADING = "## Findings"
SELECTION_TITLES = {
    "val": "Chosen on validation",
    "mean_curve": "Test-selected: the best epoch of the mean test curve",
    "each_fold": "Test-selected: the best test epoch of each fold",
}

INTRODUCTION = """Test accuracy in %, as mean ± standard deviation over the runs, with the figure
from Bao Wang's lecture on the two papers in brackets. ▼ marks a mean that is more than one standard
error below the figure in brackets. The epoch is chosen on validation, except where a table says
test-selected. A cell is the config `<data>_<model>`, and every solve in it converged."""
SIGNATURE = "`python -m experiments.reproduce` wrote this page"
SOURCE_NOTE = (
    f"{SIGNATURE} from `results.json`, and keeps only what stands under the heading Findings."
)
TUNING_NOTE = """† marks a config from a search on validation scores; its file in
`migraph/runner/tuned/` gives the budget. One setting serves all splits, and one split's test
items are among another's validation items, so those figures are somewhat optimistic."""
FOOTNOTE_LEGEND = """A raised letter marks a cell that was not run as its config stands, and the
flags that were used stand under its table. ° marks a figure from an earlier version of
migraph."""
FOOTNOTE_LETTERS = "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻ"
BEST_CAPTION = """`<data>_mignn`, under the protocols of the tables below. Here the brackets hold
the project's target, which lies at or near the best that any model has published."""
CITATION_CAPTION = (
    "The ten Geom-GCN splits. `_literal` is the truncated Neumann series, as published."
)
GRAPHS_CAPTION = """Ten stratified folds: each run tests on one, validates on the next and trains
on eight. The lecture does not say how its epochs were chosen. Most papers choose them on the
test folds, which is optimistic, so the same runs are also shown under the two usual ways of
doing that."""
WEB_CAPTION = "The ten Geom-GCN splits. Cornell is the [corrected set](data.md#credit)."
DEPTH_CAPTION = """The public split, with one seed a run. Physics has none, and takes
[a random one](running.md#protocols). A cell is the config `<data>_<model>_<layers>`."""


class ScoreStatistics(NamedTuple):
    mean: float
    std: float
    run_count: int

    def is_below(self, reference_score: float) -> bool:
        """Return whether the mean is more than one standard error below `reference_score`."""
        standard_error = self.std / max(self.run_count - 1, 1) ** 0.5
        return bool(round(self.mean + standard_error, 3) < round(reference_score, 3))


def render_page(record_by_name: RecordByName, previous_page: str = "") -> str:
    """Return the page, with the findings section of `previous_page` appended unchanged."""
    _, heading, findings = previous_page.partition(f"\n{FINDINGS_HEADING}\n")
    return "\n\n".join(_render_blocks(record_by_name)) + "\n" + heading + findings


def _render_blocks(record_by_name: RecordByName) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the page."""
    names = [name for table in TABLES for name in tables.list_table_configs(table)]
    annotated_records = {
        name: record | {"flags": _format_override_flags(record, name)}
        for name in names
        if (record := record_by_name.get(str(name)))
    }
    yield from _render_header(list(annotated_records.values()), len(names))

    yield from ("## Our best", _wrap_text(BEST_CAPTION))
    yield _render_grid(TABLES["best"]["nodes"], annotated_records, "val", _get_target_score)
    for selection, title in SELECTION_TITLES.items():
        yield f"{title}:"
        yield _render_grid(
            TABLES["best"]["graphs"], annotated_records, selection, _get_target_score
        )

    def render_published_grid(grid: Grid, selection: str = "val") -> str:
        return _render_grid(grid, annotated_records, selection, _get_slide_score)

    yield from ("## Citation graphs", _wrap_text(CITATION_CAPTION))
    yield render_published_grid(TABLES["citation"][""])
    yield from ("## Graph classification", _wrap_text(GRAPHS_CAPTION))
    for selection, title in SELECTION_TITLES.items():
        yield from (f"### {title}", render_published_grid(TABLES["graphs"][""], selection))
    yield from ("## Heterophilous web graphs", _wrap_text(WEB_CAPTION))
    yield render_published_grid(TABLES["web"][""])
    yield from ("## Depth", _wrap_text(DEPTH_CAPTION))
    for title, grid in TABLES["depth"].items():
        yield from (f"### {title}", render_published_grid(grid))
    for name, record in annotated_records.items():
        if "failure" in record:
            yield _wrap_text(f"`{name}` failed. {record['failure']}")


def _render_header(annotated_records: list[Record], config_count: int) -> Iterator[str]:
    yield from ("# Results", _wrap_text(f"{INTRODUCTION} {TUNING_NOTE}"))
    coverage = f"It has {len(annotated_records)} of the {config_count} cells"
    environments = Counter(
        f"{record['device']} with JAX {record['jax']}" for record in annotated_records
    )
    if environments:
        counts = (f"{count} from {name}" for name, count in environments.most_common())
        coverage += f": {', '.join(counts)}"
    yield _wrap_text(f"{SOURCE_NOTE} {coverage}.")
    if any(
        record["flags"] or not records.is_current_version(record) for record in annotated_records
    ):
        yield _wrap_text(FOOTNOTE_LEGEND)


def _format_override_flags(record: Record, name: ConfigName) -> str:
    """Format the overrides of `record` as flags, except --splits, which the Runs column shows."""
    overrides = records.find_overrides(record, name)
    return " ".join(f"--{key} {value}" for key, value in overrides.items() if key != "splits")


def _render_grid(
    grid: Grid,
    annotated_records: dict[ConfigName, Record],
    selection: str,
    get_reference_score: Callable[[ConfigName, str], float | None],
) -> str:
    """Return a Markdown table and its footnotes, for the epoch selection method `selection`."""
    column_labels = list(next(iter(grid.values())))
    lines = [["Model", *column_labels, "Runs"], ["---"] * (len(column_labels) + 2)]
    all_flags = (
        annotated_records.get(name, {}).get("flags") for name in tables.list_grid_configs(grid)
    )
    distinct_flags = dict.fromkeys(filter(None, all_flags))
    letter_by_flags = dict(zip(distinct_flags, cycle(FOOTNOTE_LETTERS)))
    for row_label, row in grid.items():
        row_records = {name: annotated_records.get(name, {}) for name in row.values()}
        scored_records = [record for record in row_records.values() if "test" in record]
        if selection != "val" and scored_records and not scored_records[0]["test_selected"]:
            continue  # A graph kernel has no epochs to select from.
        cells = [
            _render_cell(
                name, record, selection, get_reference_score(name, selection), letter_by_flags
            )
            for name, record in row_records.items()
        ]
        run_counts = [str(len(record.get("test", ()))) for record in row_records.values()]
        run_count_text = run_counts[0] if len(set(run_counts)) == 1 else ", ".join(run_counts)
        lines.append([row_label, *cells, run_count_text])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    footnotes = "\n".join(f"- {letter} `{flags}`" for flags, letter in letter_by_flags.items())
    return f"{table}\n\n{footnotes}".rstrip()


def _render_cell(
    name: ConfigName,
    record: Record,
    selection: str,
    reference_score: float | None,
    letter_by_flags: dict[str, str],
) -> str:
    reference_text = "" if reference_score is None else f" ({100 * reference_score:.1f})"
    if not record:
        return f"not run{reference_text}"
    if "failure" in record:
        return f"failed{reference_text}"
    scores = record["test"]
    validation_selected = {"mean": np.mean(scores), "std": np.std(scores)}
    moments = record["test_selected"].get(selection) or validation_selected
    statistics = ScoreStatistics(**moments, run_count=len(scores))

    text = f"{100 * statistics.mean:.1f}"
    if statistics.run_count > 1:
        text += f" ± {100 * statistics.std:.1f}"
    if registry.get_tuned_path(name).exists():
        text += "†"
    text += letter_by_flags.get(record["flags"], "")
    if not records.is_current_version(record):
        text += "°"
    text += reference_text
    if reference_score is not None and statistics.is_below(reference_score):
        text += " ▼"
    return text


def _get_slide_score(name: ConfigName, selection: str) -> float | None:
    return get_published_score(name, registry.build_config(name))


def _get_target_score(name: ConfigName, selection: str) -> float | None:
    percentage = TARGET_SCORES.get(selection, {}).get(name.data)
    return None if percentage is None else percentage / 100


def _wrap_text(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)
