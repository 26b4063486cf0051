"""Every page's examples, run in their order in one folder, on small problems.

A block whose first line is a comment such as ``# wary.py`` is saved as that file. Any other
``python`` block is run, and so is an ``sh`` block that calls opebench or LaTeX.
"""

import math
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from importlib import import_module
from inspect import signature
from itertools import dropwhile
from pathlib import Path
from textwrap import dedent

import pytest
from manual_files import write_data_sets, write_users_files

from opebench.experiments.cells import expand

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

MOST = {"trials": 2, "n": 200, "contexts": 200, "actions": 20}
MOST_IN_LEARNING = {"trials": 1, "budget": 1, "rounds": 1, "users": 30, "items": 40, "draws": 8}
MOST_CELLS = 10
DASK_PORT = "8786"


def examples(page):
    """The language and the text of each block to save or to run."""
    for _, language, text in re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page, re.M | re.S):
        text = dedent(text)
        calls = re.search(r"^(\w+=\S* +)*opebench (run|evaluate|learn|report|list|--)", text, re.M)
        assert language == "sh" or not calls, f"mark this block as sh:\n{text}"
        if language == "python" or calls or file_name(text) or text.startswith("pdflatex"):
            yield language, text


def file_name(text):
    found = re.match(r"[#%] ([\w/-]+\.\w+)\n", text)
    return found and found[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("folder", "small", "scratch_registry")
def test_a_pages_examples_run(page, shell):
    names = {"__name__": "__main__"}
    for language, text in examples(page.read_text("utf-8")):
        if name := file_name(text):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, f"<a block of {page.name}>", "exec"), names)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                shell(shlex.split(line, comments=True))


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    write_data_sets(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture
def folder(tmp_path, data_dir, monkeypatch):
    """As much of a clone as the examples name. It is a copy, since they write in it."""
    shutil.copytree(ROOT / "paper_figs", tmp_path / "paper_figs")
    write_users_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPEBENCH_DATA", str(data_dir))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def small(monkeypatch):
    """Shrink each job once its options have been read, and let no method's failure pass."""
    for name, most in {"run": MOST, "learn": MOST | MOST_IN_LEARNING, "evaluate": {}}.items():
        module = import_module(f"opebench.experiments.{name}")
        monkeypatch.setattr(f"opebench.{name}", brief(getattr(module, name), most.get("trials")))
        if most:
            monkeypatch.setattr(module, "expand", shrunk(most))


def brief(command, trials):
    @wraps(command)
    def call(*arguments, **options):
        bound = signature(command).bind(*arguments, **options)
        if trials:
            bound.arguments["options"] = bound.arguments.get("options", {}) | {"jobs": 1}
            bound.arguments["trials"] = trials
        result = command(*bound.args, **bound.kwargs)
        assert not result.failures
        return result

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
    """Run one line's words. opebench and scripts run in this process, where jobs are small."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def run(words):
        words = list(dropwhile(lambda word: re.match(r"\w+=|export$", word), words))
        words = [re.sub(rf"(^|:){DASK_PORT}$", rf"\g<1>{port}", word) for word in words]
        match words:
            case [] | ["pip" | "make", *_]:  # these would change the checkout
                pass
            case ["opebench", *arguments, ">", file]:
                Path(file).write_text(succeed(arguments), "utf-8")
            case ["opebench", *arguments]:
                succeed(arguments)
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

    def succeed(arguments):
        done = opebench(*arguments)
        assert done.code == 0, f"opebench {shlex.join(arguments)}\n{done.err}"
        assert done.out
        return done.out

    with ExitStack() as running:
        yield run


def compile_latex(words, source):
    if not shutil.which("pdflatex"):
        pytest.skip("the last step needs pdflatex")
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
