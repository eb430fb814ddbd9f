"""Run the examples of a Markdown page in order. As a script, it needs nothing but migraph."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path


def run_page(page):
    """Run the examples of `page`, and return the number of Python blocks that were executed.

    Python blocks share a namespace, and "# needs X" skips one if X is not installed. Shell blocks
    run if they start with "# try it".
    """
    namespace = {"__name__": "__main__"}
    executed_count = 0
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8")):
        requirement = re.match(r"# needs (\w+)", code)
        if language == "python" and (not requirement or find_spec(requirement[1])):
            exec(compile(code, page.name, "exec", dont_inherit=True), namespace)
            executed_count += 1
        elif language == "sh" and code.startswith("# try it"):
            commands = re.sub("(?m)^migraph", "python -m migraph", code)
            commands = commands.replace("python -m", f'"{sys.executable}" -m')
            subprocess.run(["sh", "-ec", commands], check=True)
    return executed_count


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run_page(Path(name))
