"""Print text to a console whose encoding may not support all of its characters."""

import io
import sys

ERROR_HANDLER = "backslashreplace"


def print_text(text: str) -> None:
    """Print `text`, with escapes for the characters that `sys.stdout` cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, ERROR_HANDLER).decode(encoding), flush=True)


def configure_stdout() -> None:
    """Make `sys.stdout` escape unencodable characters.

    This changes process-wide state, so only a command-line entry point may call it.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=ERROR_HANDLER)
