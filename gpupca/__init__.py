"""Exact, fast PCA on a GPU or a CPU."""

from importlib import import_module
from typing import Any

from . import backends
from ._backends.choice import DeviceFallbackWarning
from ._estimators.batched import BatchedPCA, batched_pca
from ._estimators.incremental import IncrementalPCA
from ._estimators.loading import load
from ._estimators.pca import PCA

__version__ = "0.2.0"
__all__ = [
    "PCA",
    "BatchedPCA",
    "DeviceFallbackWarning",
    "IncrementalPCA",
    "backends",
    "batched_pca",
    "load",
]


def __getattr__(name: str) -> Any:
    if name in ("analysis", "plot"):  # They import libraries that are optional, or slow to load.
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
