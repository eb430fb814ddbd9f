"""Log progress messages, and print them on request, without configuring any logger."""

import logging
import sys

from migraph.utils.console import print_text


def log_message(logger: logging.Logger, message: str, verbose: bool) -> None:
    """Log `message` at level INFO. With `verbose`, ensure that it reaches the console once."""
    logger.info("%s", message)
    if verbose and not _is_logged_to_console(logger):
        print_text(message)


def _is_logged_to_console(logger: logging.Logger) -> bool:
    """Return whether the application's handlers write `logger`'s INFO records to the console."""
    ancestor = logger if logger.isEnabledFor(logging.INFO) else None
    while ancestor is not None:
        for handler in ancestor.handlers:
            is_console = getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
            if is_console and handler.level <= logging.INFO:
                return True
        ancestor = ancestor.parent if ancestor.propagate else None
    return False
