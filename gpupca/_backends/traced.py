"""Back ends for arrays whose library records what is done to them. They only apply a model."""

from contextlib import AbstractContextManager
from typing import Any

from array_api_compat import array_namespace, device

from .._arrays import interchange, tracing
from .._arrays.types import Array, Precision
from .._core.backend import Backend


class DifferentiableBackend(Backend):
    """Works where the array is, without leaving its graph of gradients."""

    def view(self, array: Array) -> Array:
        return array

    def active(self) -> AbstractContextManager[Any]:
        return tracing.full_precision(self._example)

    def product_precision(self, wanted: Precision) -> Precision:
        exact = tracing.has_exact_float32(self._example)
        return wanted if exact else super().product_precision(wanted)

    def product(self, block: Array, thin: Array) -> Array:
        return block @ thin  # Its gradient then has the block's layout.


class TracedBackend(DifferentiableBackend):
    """Plain expressions that hold for any rows, as under `torch.jit.trace` or `jax.jit`."""

    def _settle_on(self, example: Array) -> None:
        self._example, self.xp, self.device = example, array_namespace(example), device(example)
        self.name = str(self.device)
        self._widest: Precision = "float64" if interchange.has_float64(example) else "float32"

    def product_precision(self, wanted: Precision) -> Precision:
        return "float32" if self._widest == "float32" else super().product_precision(wanted)

    def asarray(self, array: Array, precision: Precision | None = None) -> Array:
        return super().asarray(array, self._widest if precision == "float64" else precision)

    def load(self, block: Array) -> Array:
        return self.asarray(block)

    def squares(self, rows: Array) -> Array:
        return self.xp.sum(rows * rows, axis=0)

    def all_finite(self, array: Array) -> bool:
        """Pass any values: a check would be made once, and not when they are replayed."""
        return True
