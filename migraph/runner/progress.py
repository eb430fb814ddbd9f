"""Report training progress: a progress bar in a terminal, and otherwise periodic lines."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from migraph.runner import report
from migraph.training import Epoch
from migraph.utils.pytree import PyTree

LINE_INTERVAL_SECONDS = 10


@contextmanager
def display_progress(
    console: Console, metric: str, max_epochs: int
) -> Iterator[Callable[[Epoch, PyTree], None]]:
    """Yield an `on_epoch` callback for `fit` that writes the progress to `console`."""
    columns = [
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    ]
    is_redirected = not console.is_terminal
    last_line_time = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=is_redirected) as progress:
        task_id = progress.add_task("compiling", total=max_epochs)

        def report_epoch(epoch: Epoch, params: PyTree) -> None:
            nonlocal last_line_time
            description = f"validation {report.format_score(metric, epoch.val_score)}, epoch"
            progress.update(task_id, advance=1, description=description)
            if is_redirected and time.monotonic() - last_line_time >= LINE_INTERVAL_SECONDS:
                epoch_count = progress.tasks[0].completed
                console.print(f"  {description} {epoch_count:.0f} of at most {max_epochs}")
                last_line_time = time.monotonic()

        yield report_epoch
