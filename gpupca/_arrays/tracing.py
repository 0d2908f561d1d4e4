"""Arrays whose library records what is done to them: for gradients, a trace or a compiler."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from .types import Array, is_instance


def is_traced(array: Array) -> bool:
    """Tell whether the array stands for others: its library records or maps what is done to it."""
    if isinstance(array, np.ndarray):
        return False
    if not is_torch_array(array):
        return is_instance(array, "jax.core", "Tracer")
    torch = sys.modules["torch"]
    if torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # What torch.export records by.
    return getattr(proxies, "get_proxy_mode", lambda: None)() is not None


def cannot_trace(what: str) -> TypeError:
    """Return the error for work on a traced array that needs its values."""
    return TypeError(
        f"{what} cannot be traced, as by torch.export, torch.func or jax.jit. Fit outside the "
        "traced function. Inside it, give one array to transform, inverse_transform, "
        "reconstruction_error or score_samples, with no out= or set_output."
    )


def full_precision(array: Array) -> AbstractContextManager[Any]:
    """Return a context without PyTorch's autocast, or JAX's TF32 and bfloat16 products."""
    context: AbstractContextManager[Any] = nullcontext()
    if not is_torch_array(array):
        context = sys.modules["jax"].default_matmul_precision("highest")
    elif (torch := sys.modules["torch"]).amp.is_autocast_available(array.device.type):
        context = torch.autocast(array.device.type, enabled=False)
    return context


def has_exact_float32(array: Array) -> bool:
    """Tell whether float32 products are truly float32 under `full_precision`."""
    if not is_torch_array(array):
        return True
    torch = sys.modules["torch"]
    try:
        return bool(torch.get_float32_matmul_precision() == "highest")
    except RuntimeError:  # The precision was lowered for one kind of device.
        return False


def needs_gradient(array: Array) -> bool:
    """Tell whether results for this array must stay in its library's graph or trace."""
    if isinstance(array, np.ndarray):
        return False
    if is_traced(array) or getattr(array, "requires_grad", False):
        return True
    if not is_torch_array(array):
        return False
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(array).tangent is not None


def detach(array: Array) -> Array:
    """Return the array outside any graph of gradients."""
    if is_traced(array):
        raise cannot_trace("A result that is not an array of X's library")
    return array.detach() if needs_gradient(array) else array


def uncompiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Keep `torch.compile` out of a function, whose NumPy and threads it would try to rewrite.

    It does as `torch.compiler.disable`, without importing PyTorch or its compiler.
    """
    disabled: Callable[P, R] | None = None

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*args, **kwargs)

    return call
