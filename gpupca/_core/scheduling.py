"""Where a back end runs, how its work is cut up and queued, and where its results live.

`Backend` inherits these defaults, which suit any library that works in order and manages its own
memory. Only the CPU's threads and CUDA's streams and pools need others.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_namespace, is_numpy_namespace

from .._arrays import interchange, tracing
from .._arrays.types import Array, Precision, Read, spans
from .tuning import Rates, Tuning, cpu_rates

#: An unknown library is planned for as a CPU of this many cores.
ASSUMED_CORES = 8
#: This many rows for each column repay adding their p x p product to a total.
ROWS_PER_COLUMN = 8


class Scheduling(ABC):
    """The part of a back end that is not arithmetic."""

    xp: Any = None
    device: Any = None
    name = ""
    exact_float32 = False
    #: Whether `xp.matmul` can write into an array, which the Array API does not promise.
    matmul_takes_out = False
    tuning = Tuning()
    #: What to try when the device's memory is short, besides a smaller job.
    memory_advice = ""
    #: An array on the device.
    _example: Array = np.empty(0)

    @abstractmethod
    def load(self, block: Array) -> Array: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], precision: Precision) -> Array: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    # Where it runs

    def for_call(self, example: Array) -> Self:
        """Return the copy that serves one call, on data like `example`."""
        twin = copy.copy(self)
        twin._settle_on(example)
        return twin

    def _settle_on(self, example: Array) -> None:
        if self.xp is not None:
            example = self.xp.empty(0, **({} if self.device is None else {"device": self.device}))
            if interchange.is_foreign(example) and not interchange.runs_portably(example):
                raise ValueError(
                    f"{type(self).__name__}.xp lacks float64 on its device, or assignment to "
                    "slices. Leave xp unset, and call that library inside the methods that you "
                    "override."
                )
        elif self.device is not None:
            raise ValueError(f"{type(self).__name__} sets device, so set xp to its library too.")
        elif not (interchange.runs_portably(example) or tracing.needs_gradient(example)):
            example = np.empty(0)
        self._example, self.xp, self.device = example, array_namespace(example), device(example)
        self.name = self.name or ("cpu" if interchange.on_host(example) else str(self.device))
        self.exact_float32 = self.exact_float32 or not interchange.has_float64(example)

    def __getstate__(self) -> dict[str, Any]:
        """Let an instance that holds `xp` be cloned and pickled, which a module cannot be."""
        own = vars(self)
        return own | {"xp": own["xp"].__name__} if isinstance(own.get("xp"), ModuleType) else own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.xp, str):
            self.xp = import_module(self.xp)

    def product_precision(self, wanted: Precision) -> Precision:
        """Return the precision in which to multiply, for results at least as good as `wanted`."""
        return wanted if self.exact_float32 else "float64"

    def keeps_sparse(self, example: Array) -> bool:
        """Tell whether `load` leaves the blocks of a sparse input like this sparse."""
        on_its_gpu = is_cupy_namespace(self.xp) and not interchange.on_host(example)
        return bool(is_numpy_namespace(self.xp) or on_its_gpu)

    def downloads_results(self, example: Array) -> bool:
        """Tell whether results for data like `example` must travel back to the host."""
        return interchange.on_host(example) and not interchange.on_host(self._example)

    def solves_on_host(self, order: int, seconds: Callable[[Rates], float]) -> bool:
        """Tell whether a matrix is better sent to the host, given its time at any speeds."""
        return False

    # Speeds and sizes

    def rates(self) -> Rates:
        """Return the speeds to plan with."""
        return self.tuning.rates or cpu_rates(ASSUMED_CORES)

    def workers(self) -> int:
        """Return how many blocks can run at once."""
        return 1

    def block_bytes(self, row_bytes: float, n_rows: float, *, resident: bool) -> float:
        """Return the bytes in a block of such rows, which may be on a GPU already."""
        return self.tuning.block_bytes

    def chunk_bytes(self) -> int:
        """Return the bytes in a chunk."""
        return self.tuning.chunk_bytes

    def chunks(self, n_rows: int, n_columns: int, fewest: int = 1) -> Iterable[slice]:
        """Cut rows into chunks, of `fewest` rows or more."""
        return spans(n_rows, max(fewest, self.chunk_bytes() // (8 * max(n_columns, 1))))

    def scatter_rows(self, n_columns: int) -> int:
        """Return the fewest rows in a chunk whose product is p x p."""
        return min(ROWS_PER_COLUMN * n_columns, self.tuning.product_rows)

    def longest_scatter_chunk(self, n_rows: int, n_columns: int) -> int:
        """Return the most rows of such a block that meet `scatter` at once."""
        first = next(iter(self.chunks(n_rows, n_columns, self.scatter_rows(n_columns))))
        return int(first.stop)

    def for_sparse_products(self, thin: Array) -> Array:
        """Return a thin matrix in the layout in which sparse blocks best meet it."""
        return thin

    # Running blocks

    def run[T](
        self,
        function: Callable[[slice, Array], T],
        reads: Iterable[Read],
        *,
        long: bool,
        resident: bool,
    ) -> Generator[T, None, None]:
        """Read and load each block, and yield the function's results in order.

        The keywords are hints: the pass is long enough to repay threads; the data is on a GPU.
        """
        for span, read in reads:
            yield function(span, self.load(read()))

    def holding_threads(self) -> AbstractContextManager[Any]:
        """Return the context for a run of short passes with small products between them."""
        return nullcontext()

    def wait_for_borrowed(self) -> None:
        """Wait for queued work that reads another library's memory, which may then be freed."""
        return

    # Memory

    def memory_for_blocks(self, reserved: float) -> float:
        """Return the bytes that blocks may take, beside those that a solver has reserved."""
        return self.free_memory() - reserved

    def output(self, shape: tuple[int, ...], precision: Precision, example: Array) -> Array:
        """Return an empty array for a result that will go where `example` is."""
        return self.empty(shape, precision)

    def retain(self, block: Array, *, held: int, reserved: float, iterating: bool) -> Array | None:
        """Return a loaded block in a form worth holding for the next pass, beside `held` bytes."""
        return None

    def callers_memory(self) -> AbstractContextManager[Any]:
        """Return the context in which to allocate arrays that outlive the call."""
        return nullcontext()

    def hand_out(self, array: Array) -> Array:
        """Return a result on the device, in memory that the caller may hold."""
        return array

    def keep(self, array: Array, *, copy: bool = False) -> Array:
        """Return the array where an estimator can hold it between calls."""
        host = interchange.to_host(array)
        return interchange.copy(host) if copy else host
