"""Real processes, really interrupted. The same command must then give the unbroken table."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from problems import cli, command, rows_of

import opebench as ob

# While the file "hold" exists, a trial waits once "go" trials have started: a test can then strike
# in the middle of a run, however fast or slow the machine is.
PLUGIN = """
import os, time
from pathlib import Path
import opebench as ob
lazy import beside
lazy import scipy.special

HERE = Path(__file__).parent

@ob.weight_rule("gated")
def gated(sample):
    if (HERE / "hold").exists():
        (HERE / f"started-{os.getpid()}-{time.time_ns()}").touch()
        while (HERE / "hold").exists() and len(list(HERE.glob("started-*"))) > 3:
            time.sleep(0.02)
    return beside.capped(sample.ratio) * 2 * scipy.special.expit(0)
"""
COMMON = "--scenario synthetic --set n=300 --set contexts=5000 --set tau=1 --plugin mine.py"
JOBS = {
    "run": f"run {COMMON} --estimators gated,uips --trials 16".split(),
    "learn": f"learn {COMMON} --learners gated --set budget=1 --set rounds=2 --trials 3".split(),
}


def prepare(folder):
    (folder / "mine.py").write_text(PLUGIN)
    (folder / "beside.py").write_text("def capped(ratio):\n    return ratio.clip(max=3)\n")
    return folder


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder, tables = prepare(tmp_path_factory.mktemp("unbroken")), {}

    def table(job="run"):
        if job not in tables:
            tables[job] = rows_of(*JOBS[job], "--jobs", 1, "--out", job, cwd=folder)
        return tables[job]

    return table


@pytest.fixture
def folder(tmp_path):
    return prepare(tmp_path)


@pytest.fixture
def start():
    """Start processes, and end whatever is left of them afterwards."""
    with ExitStack() as stack:

        def end(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def popen(arguments, **options):
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
            process = stack.enter_context(
                subprocess.Popen(arguments, start_new_session=True, **options)
            )
            stack.callback(end, process)
            return process

        yield popen


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def held(start, folder, *more, job="run"):
    """A run that has kept some trials, and is stuck in another."""
    (folder / "hold").touch()
    arguments = command(*JOBS[job], "--jobs", 2, "--out", "out", "--format", "json", *more)
    process = start(arguments, cwd=folder)
    until(lambda: len(list(folder.glob("started-*"))) > 3)
    if job == "run":
        until(lambda: ob.load(folder / "out").stored.outcomes)
    return process


def stuck_worker(folder):
    return int(max(folder.glob("started-*"), key=lambda p: p.name.split("-")[2]).name.split("-")[1])


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("job", "how", "backend"),
    [
        ("run", "kill -9", "joblib"),
        ("run", "ctrl-c", "joblib"),
        ("run", "kill -9", "dask"),
        ("run", "ctrl-c", "dask"),
        ("learn", "kill -9", "joblib"),
    ],
)
def test_a_stopped_run_leaves_no_workers_and_resumes(start, folder, unbroken, job, how, backend):
    process = held(start, folder, "--backend", backend, job=job)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill() if how == "kill -9" else os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    until(lambda: not any(map(alive, workers)))
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert not ob.load(folder / "out").finished
    (folder / "hold").unlink()
    assert rows_of(*JOBS[job], "--jobs", 1, "--out", "out", cwd=folder) == unbroken(job)


@pytest.mark.parametrize("backend", ["joblib", "dask"])
def test_a_killed_worker_is_replaced(start, folder, unbroken, backend):
    process = held(start, folder, "--backend", backend)
    os.kill(stuck_worker(folder), signal.SIGKILL)
    (folder / "hold").unlink()
    assert json.loads(process.communicate(timeout=120)[0])["rows"] == unbroken()


def test_workers_that_always_die_end_the_run(folder):
    (folder / "beside.py").write_text("import os\ndef capped(ratio):\n    os._exit(1)\n")
    done = cli(*JOBS["run"], "--jobs", 2, cwd=folder)
    assert done.returncode == 1
    assert done.stderr.startswith("error: workers keep dying")


def test_two_processes_share_a_folder(start, folder, unbroken):
    arguments = command(*JOBS["run"], "--jobs", 1, "--out", "out", "--format", "json")
    for process in [start(arguments, cwd=folder) for _ in range(2)]:
        assert json.loads(process.communicate(timeout=120)[0])["rows"] == unbroken()
    assert ob.load(folder / "out").finished


def test_a_full_disk(folder, unbroken):
    rows_of(*JOBS["run"][:-1], 1, "--out", "out", cwd=folder)
    room = (folder / "out/run.sqlite").stat().st_size

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    arguments = [*JOBS["run"], "--jobs", 2, "--out", "out"]
    done = cli(
        *arguments, cwd=folder, preexec_fn=fill, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot write to")
    assert ob.load(folder / "out").stored.outcomes
    assert rows_of(*arguments, cwd=folder) == unbroken()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_a_cluster_that_shares_no_folder(start, folder, unbroken, tmp_path_factory):
    port, elsewhere = free_port(), tmp_path_factory.mktemp("elsewhere")
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    quiet = {"cwd": elsewhere, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start([*dask, "scheduler", "--port", str(port), *loopback], **quiet)
    start([*dask, "worker", address, "--nthreads", "2", *loopback], **quiet)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(listening)
    for job, arguments in JOBS.items():
        assert rows_of(*arguments, "--scheduler", address, "--out", job, cwd=folder) == unbroken(
            job
        )


def test_an_unreachable_scheduler(folder):
    with socket.socket() as ours:  # bound, so that it is no one else's, and not listening
        ours.bind(("127.0.0.1", 0))
        done = cli(*JOBS["run"], "--scheduler", f"127.0.0.1:{ours.getsockname()[1]}", cwd=folder)
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot reach a Dask scheduler")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs Linux's /dev/full")
@pytest.mark.parametrize("arguments", ["list", "list --format json", "--version"])
def test_a_full_disk_under_standard_output(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            command(*arguments.split()), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr == "error: cannot write the output: No space left on device\n"
