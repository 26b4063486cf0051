"""Run the table of speed-ups, or the benchmarks that are named: ``make bench ONLY="run peer"``.

Each is a module here whose ``main()`` prints Markdown tables. What follows a colon is handed to
it, as in ``speed:long,knn``. Run them on an idle machine.
"""

import sys
from importlib import import_module
from pathlib import Path

MODULES = sorted(Path(__file__).parent.glob("*.py"))
NAMES = [path.stem for path in MODULES if "\ndef main(" in path.read_text(encoding="utf-8")]

if __name__ == "__main__":
    asked = [each.partition(":") for each in sys.argv[1:] or ["speed"]]
    if unknown := {name for name, _, _ in asked} - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()}. Known: {', '.join(NAMES)}")
    for name, _, arguments in asked:
        print(f"\n## {name}\n", flush=True)
        import_module(name).main(*filter(None, arguments.split(",")))
