"""Every page's examples, run in their order in one folder.

A block whose first line is a comment such as ``# wary.py`` is saved as that file. Any other
``python`` block is run, and so is an ``sh`` block that calls opebench or LaTeX. An ``output`` block
must be what the block before it printed, and `make outputs` rewrites it to be so.

A tutorial runs as written, in an empty folder. Other pages get stand-ins for the files that they
name, and their jobs are made small unless the output is shown.
"""

import math
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from importlib import import_module
from inspect import signature
from itertools import dropwhile, pairwise
from pathlib import Path

import pytest
from manual_files import write_data_sets, write_users_files
from manual_pages import agrees, examples, excerpt

import opebench as ob
from opebench.experiments.cells import expand

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFRESH = bool(os.environ.get("REFRESH_MANUAL"))
PUBLISHED = {
    "tutorial-evaluate.md": {
        "shop.csv": "examples/shop.csv",
        "runs/shop/lifts.png": "docs/figures/lifts.png",
    },
    "tutorial-compare.md": {"runs/wine/bias-variance-n.png": "docs/figures/bias-variance-n.png"},
}
"""The files that a page's examples write, and where the repository keeps a copy."""

MOST = {"trials": 2, "n": 200, "contexts": 200, "actions": 20}
MOST_IN_LEARNING = {"trials": 1, "budget": 1, "rounds": 1, "users": 30, "items": 40, "draws": 8}
MOST_CELLS = 10
DASK_PORT = "8786"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("folder", "in_this_process", "scratch_registry")
def test_a_pages_examples_run_and_print_what_it_shows(page, shell, capsys):
    text, names, printed, outputs = page.read_text("utf-8"), {"__name__": "__main__"}, "", {}
    for block, following in pairwise([*examples(text), None]):
        is_shown = following is not None and following.language == "output"
        with nullcontext() if is_shown or is_tutorial(page) else small_jobs():
            if block.language == "output":
                outputs[block] = excerpt(printed, block.text)
            elif name := block.file_name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(block.text, "utf-8")
            elif block.language == "python":
                exec(compile(block.text, f"<a block of {page.name}>", "exec"), names)
                printed = capsys.readouterr().out
            else:
                lines = block.text.replace("\\\n", " ").splitlines()
                printed = "".join(shell(shlex.split(line, comments=True)) for line in lines)
    (refresh if REFRESH else compare)(page, outputs)


def is_tutorial(page):
    return page.name.startswith("tutorial")


def compare(page, outputs):
    for block, real in outputs.items():
        assert agrees(block.text, real), f"run `make outputs`, since this is printed:\n{real}"
    for made, kept in PUBLISHED.get(page.name, {}).items():
        assert Path(made).exists()
        if made.endswith(".csv"):
            assert Path(made).read_text("utf-8") == (ROOT / kept).read_text("utf-8")


def refresh(page, outputs):
    text = page.read_text("utf-8")
    for block, real in reversed(outputs.items()):
        text = text[: block.span[0]] + real + text[block.span[1] :]
    page.write_text(text, "utf-8")
    for made, kept in PUBLISHED.get(page.name, {}).items():
        shutil.copy(made, ROOT / kept)


def test_shown_output_is_found_and_a_changed_result_is_noticed():
    printed = "Verdict: better\nvalue  0.2321\nrows  6,000\nA note.\n"
    assert excerpt(printed, "…\nvalue  0.19\n…\n") == "…\nvalue  0.2321\n…\n"
    assert excerpt(printed, "") == printed
    assert agrees(printed, printed.replace("0.2321", "0.2322"))
    for old, new in [("0.2321", "0.25"), ("better", "worse"), ("A note.\n", "")]:
        assert not agrees(printed, printed.replace(old, new))


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    write_data_sets(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture
def folder(page, tmp_path, monkeypatch, request):
    """As much of a clone as the examples name. It is a copy, since they write in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("OPEBENCH_DATA", str(tmp_path))
    if not is_tutorial(page):
        for name in ("paper_figs", "examples"):
            shutil.copytree(ROOT / name, tmp_path / name)
        write_users_files(tmp_path)
        monkeypatch.setenv("OPEBENCH_DATA", str(request.getfixturevalue("data_dir")))


@pytest.fixture
def in_this_process(monkeypatch):
    """Start no workers, which change no result, and let no method's failure pass."""

    def wrapped(command):
        @wraps(command)
        def call(*arguments, **options):
            result = command(*arguments, **options | {"jobs": 1})
            assert not result.failures
            return result

        return call

    for name in ("run", "learn", "evaluate"):
        module = import_module(f"opebench.experiments.{name}")
        monkeypatch.setattr(f"opebench.{name}", wrapped(getattr(module, name)))


@contextmanager
def small_jobs():
    """Shrink each job once its options have been read."""
    with pytest.MonkeyPatch.context() as patch:
        for name, most in {"run": MOST, "learn": MOST | MOST_IN_LEARNING}.items():
            patch.setattr(ob, name, brief(getattr(ob, name), most["trials"]))
            patch.setattr(import_module(f"opebench.experiments.{name}"), "expand", shrunk(most))
        yield


def brief(command, trials):
    @wraps(command)
    def call(*arguments, **options):
        bound = signature(command).bind(*arguments, **options)
        bound.arguments["trials"] = trials
        return command(*bound.args, **bound.kwargs)

    return call


def shrunk(most):
    def smaller(cell):
        sizes = {key: cell.values[key] or most[key] for key in most.keys() & cell.values.keys()}
        sizes = {key: min(x, most[key]) for key, x in sizes.items() if isinstance(x, int)}
        if cell.values.get("feedback") == "real":  # which has no simulator to draw from
            del sizes["draws"]
        return replace(cell, settings=replace(cell.settings, **sizes))

    def cells(*arguments):
        every = list({x.key(): x for x in map(smaller, expand(*arguments))}.values())
        return every[:: math.ceil(len(every) / MOST_CELLS)]

    return cells


@pytest.fixture
def shell(opebench, monkeypatch):
    """Run one line's words, and return what opebench printed. It runs in this process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def run(words):
        words = list(dropwhile(lambda word: re.match(r"\w+=|export$", word), words))
        words = [re.sub(rf"(^|:){DASK_PORT}$", rf"\g<1>{port}", word) for word in words]
        match words:
            case [] | ["pip" | "make" | "source", *_] | ["python3", "-m", "venv", *_]:  # installing
                pass
            case ["opebench", *arguments, ">", file]:
                Path(file).write_text(succeed(arguments), "utf-8")
            case ["opebench", *arguments]:
                return succeed(arguments)
            case ["python", script, *_]:
                monkeypatch.setattr(sys, "argv", words[1:])
                monkeypatch.syspath_prepend(Path(script).parent.resolve())
                runpy.run_path(script, run_name="__main__")
            case ["pdflatex", *_, source]:
                compile_latex(words, Path(source))
            case ["dask", *arguments, "&"]:
                start_dask(arguments, port, running)
            case _:
                pytest.fail(f"this test does not know how to run: {shlex.join(words)}")
        return ""

    def succeed(arguments):
        done = opebench(*arguments)
        assert done.code == 0, f"opebench {shlex.join(arguments)}\n{done.err}"
        assert done.out
        return done.out

    with ExitStack() as running:
        yield run


def compile_latex(words, source):
    if not shutil.which("pdflatex"):
        warnings.warn("the manual's LaTeX was not compiled, for lack of pdflatex", stacklevel=1)
        return
    is_second_pass = source.with_suffix(".aux").exists()
    done = subprocess.run(words, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    assert source.with_suffix(".pdf").exists()
    assert not (is_second_pass and "undefined references" in done.stdout)


def start_dask(arguments, port, running):
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *arguments, *private]
    process = running.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    running.callback(process.kill)
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"dask {shlex.join(arguments)} did not start")
