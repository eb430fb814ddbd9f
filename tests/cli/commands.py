"""Run commands in the test process."""

import json

from migraph.cli import run


def read_result(output_directory):
    return json.loads((output_directory / "result.json").read_text())


def run_and_read_result(output_directory, *arguments):
    run.main([*arguments, "--out", str(output_directory)])
    return read_result(output_directory)
