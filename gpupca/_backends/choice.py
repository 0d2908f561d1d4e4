"""From the `device` parameter and the data's whereabouts to a back end."""

import multiprocessing
import re
import sys
import warnings
from collections.abc import Callable

import numpy as np

from .._core.arrays import Array
from . import cuda, interchange
from .cpu import CpuBackend
from .cuda.hardware import FASTEST
from .portable import Backend, Rates
from .traced import TracedBackend


class DeviceFallbackWarning(UserWarning):
    """A GPU was asked for, none is usable, and the call runs on the CPU."""


def warn_of_fallback(device: object, obstacle: str) -> None:
    """Say why the GPU is not used, and how to get it."""
    message = f"device={device!r} is running on the CPU: {obstacle}"
    warnings.warn(message, DeviceFallbackWarning, stacklevel=1)


def parse_device(device: object) -> tuple[str, int | None]:
    """Return the kind of device and its index, from a string or a library's device object."""
    if device in ("auto", "cpu", "cuda"):
        return str(device), None
    if isinstance(device, getattr(sys.modules.get("cupy.cuda"), "Device", ())):
        return "cuda", device.id  # type: ignore[attr-defined]
    match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", str(device))
    if match is None:
        raise ValueError(
            f"device={device!r} is not known. Pass 'auto', 'cpu', 'cuda' or 'cuda:N'. "
            "With 'auto', an array on any other device is accepted as it is."
        )
    return match[1], None if match[2] is None else int(match[2])


def device_name(device: object) -> str:
    """Return any accepted `device` as a string."""
    kind, index = parse_device(device)
    return kind if index is None else f"{kind}:{index}"


def _worth_sending(pays: Callable[[Rates], bool] | None) -> bool:
    # Workers of one pool would each open a context and compete for the card's memory.
    if pays is None or multiprocessing.parent_process() or not pays(FASTEST.rates()):
        return False
    return cuda.obstacle() is None and pays(cuda.card(None).rates())


def choose_backend(
    device: object,
    example: Array,
    *,
    pays: Callable[[Rates], bool] | None = None,
    warn: bool = True,
    differentiable: bool = False,
) -> Backend:
    """Return the back end for one call on data like `example`.

    `pays` tells whether the job is worth sending from the host to a GPU of given speeds. Without
    it, none is. `differentiable` is for applying a model, which gradients and traces must follow.
    """
    kind, index = parse_device(device)
    plain = isinstance(example, np.ndarray)
    if not plain and interchange.is_traced(example):
        if not differentiable:
            raise interchange.cannot_trace("Fitting")
        return TracedBackend(example)
    if not plain and differentiable and interchange.needs_gradient(example):
        return Backend(example, differentiable=True)
    home = None if plain else interchange.gpu_index(example)
    if kind == "cuda" or (kind == "auto" and (home is not None or _worth_sending(pays))):
        index = home if index is None else index
        obstacle = cuda.obstacle(index)
        if obstacle is None:
            return cuda.open_backend(index)
        if home is not None and index == home and interchange.runs_portably(example):
            return Backend(example)
        if kind == "cuda" and warn:
            warn_of_fallback(device, obstacle)
    if plain or not interchange.runs_portably(example):
        return CpuBackend()
    if interchange.on_host(example):
        return CpuBackend() if interchange.is_viewable(example) else Backend(example)
    return Backend(example) if kind == "auto" else CpuBackend()
