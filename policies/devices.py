"""Whether torch is there, and where it runs."""

from importlib.util import find_spec
from typing import Literal

from opebench.core.errors import InputError
from opebench.core.settings import Setting

DEVICE = Setting("device", Literal["auto", "cpu", "cuda"], "auto")


def require(package: str, purpose: str) -> None:
    """Refuse to go on without one of the ``learn`` extra's packages."""
    if find_spec(package) is None:
        raise InputError(f"{purpose} needs {package}. Install it: pip install 'opebench[learn]'")


def choose_device(asked: str) -> str:
    """``cpu`` or ``cuda``."""
    require("torch", "training a policy")
    if DEVICE.read(asked) == "cpu":
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if DEVICE.read(asked) == "cuda":
        raise InputError(
            f"the device cuda was asked for, but torch {torch.__version__} finds no GPU. "
            "Use --device cpu, or install a CUDA build of torch on a machine that has one"
        )
    return "cpu"
