"""Every published table and figure can be rebuilt."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "paper_figs"


def test_the_quick_size_makes_every_file_that_is_published(tmp_path):
    command = [sys.executable, FOLDER / "build.py", "--size=quick", "--jobs=1", "--runs", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    made = {path.name for path in (tmp_path / "quick").iterdir()}
    published = {
        x.name for x in FOLDER.iterdir() if x.suffix in (".md", ".png") and x.stat().st_size
    }
    assert published == made | {"README.md"}
