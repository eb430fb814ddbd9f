"""`migraph run` with a checkpoint after every epoch, so that a kill is likely to hit a write."""

from migraph.cli import run
from migraph.training import checkpoint

if __name__ == "__main__":
    checkpoint.MIN_SAVE_INTERVAL_SECONDS = 0
    checkpoint.MAX_SAVE_TIME_FRACTION = 1e9
    run.main()
