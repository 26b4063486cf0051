"""The wheel, and the documents' links and lists."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from problems import cli

ROOT = Path(__file__).parent.parent
MAPPED = ["estimators", "policies", "synthetic"]


def test_the_wheel_is_whole_and_runs_beside_a_users_own_modules(tmp_path):
    source = tmp_path / "source"
    for name in ["opebench", *MAPPED]:
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ["pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)  # the wheel is made from the sdist

    modules = {str(path.relative_to(ROOT)) for path in (ROOT / "opebench").rglob("*.py")}
    for name in MAPPED:
        modules |= {f"opebench/{path.relative_to(ROOT)}" for path in (ROOT / name).rglob("*.py")}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.endswith(".py")} == modules
        wheel.extractall(site := tmp_path / "site")

    for name in [*MAPPED, "torch"]:  # evaluation needs no torch
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    arguments = ["run", "--estimators", "uips,bips", "--trials", 2, "--jobs", 2]
    done = cli(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert done.returncode == 0, done.stderr
    assert "true value" in done.stdout


def test_the_methods_page_is_the_registry():
    listed = cli("list", "--format", "markdown").stdout
    assert (ROOT / "docs/methods.md").read_text("utf-8").endswith(listed), "run: make docs"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("paper_figs/*.md")]:
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_nothing_says_to_install_the_package_by_name():
    """It is not on PyPI, where anyone could take the name."""
    sources = [path for name in ["opebench", *MAPPED] for path in (ROOT / name).rglob("*.py")]
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *sources]:
        advice = re.search(r"pip install (-\S+ )*\W?opebench\b", path.read_text("utf-8"))
        assert not advice, f"{path}: say pip install '.[EXTRA]' in a clone"
