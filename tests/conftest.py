import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

import opebench.synthetic
from opebench.cli import main
from opebench.core.registry import REGISTRIES

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Let the warnings that fail a test here fail it in workers and subprocesses too."""
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


@pytest.fixture
def opebench(monkeypatch, capsys):
    """The command line, in this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["opebench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


@pytest.fixture
def scratch_registry(monkeypatch):
    """Forget whatever the test registers."""
    for registry in REGISTRIES:
        for name, entries in list(vars(registry).items()):
            if isinstance(entries, dict):
                monkeypatch.setattr(registry, name, dict(entries))
