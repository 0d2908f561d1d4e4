"""From the `device` parameter and the data's whereabouts to a back end."""

import inspect
import multiprocessing
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays import interchange, tracing
from .._arrays.types import Array, is_instance
from .._core.backend import Backend
from .._core.tuning import Rates, cpu_rates
from . import cuda, simd
from .cpu import CpuBackend
from .cuda.hardware import FASTEST
from .traced import DifferentiableBackend, TracedBackend

#: A job's length is judged for this many cores, so that no thread setting changes its results.
REFERENCE_CORES = 2
#: The packages whose frames lie between a user's line and a warning.
_LIBRARIES = frozenset({"contextlib", "gpupca", "joblib", "sklearn", "torch"})


class Job(NamedTuple):
    """What decides whether a call on host data is worth a GPU, or compiled kernels."""

    #: Estimates its time on a device of given speeds.
    seconds: Callable[[Rates], float]
    bytes_to_send: float


class DeviceFallbackWarning(UserWarning):
    """A GPU was asked for, none is usable, and the call runs on the CPU.

    The message gives the cause and the remedy.

    Examples
    --------
    To insist on a GPU, make it an error:

    >>> import gpupca, warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", gpupca.DeviceFallbackWarning)
    ...     gpupca.PCA(1, device="cpu").fit([[0, 1], [2, 5]]).device_  # "cuda" might raise.
    'cpu'
    """

    __module__ = "gpupca"


def warn_of_fallback(device: object, obstacle: str) -> None:
    """Say why the GPU is not used and how to get it."""
    warn_at_users_line(
        f"device={device!r} is running on the CPU: {obstacle}", DeviceFallbackWarning
    )


def warn_at_users_line(message: str, category: type[Warning]) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def parse_device(device: Any) -> tuple[str, int | None]:
    """Return the kind of device and its index. A user's back end is of the kind "custom"."""
    if device in ("auto", "cpu", "cuda"):
        return str(device), None
    if isinstance(device, Backend) or (isinstance(device, type) and issubclass(device, Backend)):
        return "custom", None
    if is_instance(device, "cupy.cuda", "Device"):
        return "cuda", device.id
    match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", str(device))
    if match is None:
        raise ValueError(
            f"device={device!r} is not known. Pass 'auto', 'cpu', 'cuda', 'cuda:N', or a subclass "
            "of gpupca.backends.Backend. With 'auto', an array on any other device is accepted as "
            "it is."
        )
    return match[1], None if match[2] is None else int(match[2])


def device_name(device: object) -> str:
    """Return any accepted `device` as a string, for a file. That cannot hold a user's back end."""
    kind, index = parse_device(device)
    return "auto" if kind == "custom" else kind if index is None else f"{kind}:{index}"


def device_to_resume(device: object, used: str) -> object:
    """Return the `device` for more work on what the back end named `used` has left."""
    if parse_device(device)[0] == "custom":
        return device
    return used if used.startswith("cuda") else "cpu"


def host_backend() -> Backend:
    """Return the back end for small work on NumPy arrays."""
    return CpuBackend()


def choose_backend(
    device: Any,
    example: Array,
    *,
    job: Job | None = None,
    warn: bool = True,
    applying: bool = False,
    threaded: bool = True,
) -> Backend:
    """Return the back end for one call on data like `example`.

    `applying` tells that it applies a model, which gradients and traces must follow.
    """
    kind, index = parse_device(device)
    plain = isinstance(example, np.ndarray)
    if not plain and tracing.is_traced(example):
        if not applying:
            raise tracing.cannot_trace("Fitting")
        return TracedBackend().for_call(example)
    if not plain and applying and tracing.needs_gradient(example):
        return DifferentiableBackend().for_call(example)
    if kind == "custom":
        prototype: Backend = device() if isinstance(device, type) else device
        return prototype.for_call(example if plain else tracing.detach(example))

    home = None if plain else interchange.gpu_index(example)
    if kind == "cuda" or (kind == "auto" and (home is not None or _is_worth_sending(job))):
        index = home if index is None else index
        obstacle = cuda.obstacle(index)
        if obstacle is None:
            return cuda.open_backend(index)
        if home is not None and index == home and interchange.runs_portably(example):
            return Backend().for_call(example)
        if kind == "cuda" and warn:
            warn_of_fallback(device, obstacle)
    if not plain and _stays_in_its_library(kind, example):
        return Backend().for_call(example)
    is_long = job is not None and job.seconds(cpu_rates(REFERENCE_CORES)) > simd.SHORTEST_JOB
    if is_long and simd.obstacle() is None:
        return simd.open_backend()
    return CpuBackend(threaded=threaded)


def _stays_in_its_library(kind: str, example: Array) -> bool:
    if not interchange.runs_portably(example):
        return False
    return not interchange.is_viewable(example) if interchange.on_host(example) else kind == "auto"


def _is_worth_sending(job: Job | None) -> bool:
    # Workers of one pool would each open a context and compete for the card's memory.
    if job is None or multiprocessing.parent_process():
        return False
    seconds, size = job
    on_host = seconds(CpuBackend().rates())

    def wins(rates: Rates) -> bool:
        return seconds(rates) + cuda.trip_seconds(size) < on_host

    return wins(FASTEST.rates()) and cuda.obstacle() is None and wins(cuda.card(None).rates())
