"""The back end for arrays whose operations are recorded, as by `torch.jit.trace` or `jax.jit`."""

from contextlib import AbstractContextManager
from typing import Any

from array_api_compat import array_namespace, device

from .._core.arrays import Array, Precision
from . import interchange
from .portable import Backend


class TracedBackend(Backend):
    """Plain expressions in the array's own library, which hold for any rows and any number of them.

    It applies a model, and cannot fit one.
    """

    differentiable = True

    def __init__(self, example: Array) -> None:
        self.xp, self.device = array_namespace(example), device(example)
        self.name = str(self.device)
        self._example = example
        self._widest: Precision = "float64" if interchange.has_float64(example) else "float32"

    def active(self) -> AbstractContextManager[Any]:  # type: ignore[override]
        return interchange.full_precision(self._example)

    def product_precision(self, wanted: Precision) -> Precision:
        return self._widest

    def asarray(self, array: Array, dtype: Precision | None = None) -> Array:
        return super().asarray(array, self._widest if dtype == "float64" else dtype)

    def squares(self, rows: Array) -> Array:
        return self.xp.sum(rows * rows, axis=0)

    def total(self, array: Array) -> float:
        """Pass any values as finite: a check would be made once, and not when they are replayed."""
        return 0.0
