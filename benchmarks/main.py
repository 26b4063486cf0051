"""Run the benchmarks, or those that are named: ``make bench ONLY=run``.

Each is a module here whose ``main()`` prints Markdown tables. Run them on an idle machine.
"""

import sys
from importlib import import_module
from pathlib import Path

NAMES = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - {"main", "measure"})

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown benchmark {unknown.pop()}. Known: {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        import_module(name).main()
