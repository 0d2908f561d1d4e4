"""Back ends for arrays whose library records what is done to them. They only apply a model."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from array_api_compat import array_namespace, device

from .._arrays import interchange, tracing
from .._arrays.types import Array, Precision
from .._core.backend import Backend


class DifferentiableBackend(Backend):
    """Works where the array is, without leaving its graph of gradients."""

    def _settle_on(self, example: Array) -> None:
        self._example, self.xp, self.device = example, array_namespace(example), device(example)
        self.name = str(self.device)

    def view(self, array: Array) -> Array:
        return array

    def active(self) -> AbstractContextManager[Any]:
        return tracing.full_precision(self._example)

    def product_precision(self, wanted: Precision) -> Precision:
        will_do = wanted == "float32" and tracing.has_exact_float32(self._example)
        return "float32" if will_do or not interchange.has_float64(self._example) else "float64"

    def asarray(self, array: Array, precision: Precision | None = None) -> Array:
        lacking = precision == "float64" and not interchange.has_float64(self._example)
        return super().asarray(array, "float32" if lacking else precision)

    def product(self, block: Array, thin: Array) -> Array:
        return block @ thin  # Its gradient then has the block's layout.


class TracedBackend(DifferentiableBackend):
    """Plain expressions that hold for any rows, as under `torch.export` or `jax.jit`."""

    def chunks(self, n_rows: int, n_columns: int, fewest: int = 1) -> Iterable[slice]:
        return [slice(None)]

    def load(self, block: Array) -> Array:
        return self.asarray(block)

    def squares(self, rows: Array) -> Array:
        return self.xp.sum(rows * rows, axis=0)

    def all_finite(self, array: Array) -> bool:
        """Pass any values: a check would be made once, and not when they are replayed."""
        return True
