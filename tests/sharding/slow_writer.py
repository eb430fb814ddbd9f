"""`migraph run` with a process 0 that writes for longer than the heartbeat timeout."""

import time

from migraph.cli import devices, run
from migraph.runner import report

original_save_figure = report.save_figure


def save_figure_after_delay(figure, path):
    time.sleep(devices.HEARTBEAT_TIMEOUT_SECONDS + 3)
    original_save_figure(figure, path)


if __name__ == "__main__":
    devices.HEARTBEAT_TIMEOUT_SECONDS = 10
    report.save_figure = save_figure_after_delay
    run.main()
