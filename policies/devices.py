"""Whether torch is there, and where it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal

lazy import torch

from opebench.core.errors import InputError
from opebench.core.settings import Setting

DEVICE = Setting("device", Literal["auto", "cpu", "cuda"], "auto")

GPU_BYTES = 8e9
"""What one worker may expect of a GPU, unless the user says how many there are to be."""


def require(package: str, purpose: str) -> None:
    """Refuse to go on without one of the ``learn`` extra's packages."""
    if find_spec(package) is None:
        raise InputError(f"{purpose} needs {package}. In a clone, run: pip install '.[learn]'")


def choose_device(asked: str) -> str:
    """Return ``cpu`` or ``cuda``, by what was asked for and what this process finds."""
    require("torch", "training a policy")
    if DEVICE.read(asked) == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if DEVICE.read(asked) == "cuda":
        raise InputError(
            f"the device cuda was asked for, but torch {torch.__version__} finds no GPU. "
            "Use --device cpu, or install a CUDA build of torch on a machine that has one"
        )
    return "cpu"


def gpu_workers(wanted: int, chosen: bool) -> tuple[int, float]:
    """Return how many workers share the GPU, and the fraction of its memory that each may take."""
    free, total = torch.cuda.mem_get_info()
    workers = wanted if chosen else max(1, min(wanted, int(free // GPU_BYTES)))
    return workers, 0.9 * free / total / workers


@contextmanager
def within_memory(device: str, share: float) -> Iterator[None]:
    """Keep to a share of the GPU, so that no trial starves another, and give it back after."""
    if device == "cpu":
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction()
    torch.cuda.set_per_process_memory_fraction(min(share, before))
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise MemoryError(
            "the GPU ran out of memory. Lower --jobs, which share it, or the rows in a step "
            "(--set batch=N), or the learner's dim, layers or neighbours (as in mgpolicy:dim=32)"
        ) from None
    finally:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(before)
