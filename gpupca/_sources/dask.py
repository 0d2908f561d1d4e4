"""Dask arrays: each chunk is folded where it lies, and only the results travel."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial, reduce
from typing import Any, TypeVar, cast
from uuid import uuid4

import numpy as np

from .._backends import cuda, interchange, threads
from .._backends.choice import choose_backend, parse_device, warn_of_fallback
from .._backends.cpu import CpuBackend
from .._backends.portable import Backend, Rates
from .._core.arrays import Array, Host, is_sparse
from . import checks, outputs
from .aliasing import Footprint
from .source import STORAGE_RATE, BlockFunction, Merge, Pass, Prepare, Source, is_instance

T = TypeVar("T")

#: Results merged by one task. More make a smaller graph, and hold more results in memory.
FAN_IN = 4
#: Scores fetched from other processes at once. More keep more workers busy, and cost memory here.
GATHERED_BYTES = 1 << 28


class DaskSource(Source):
    """A 2-D Dask array of dense or sparse chunks. Its workers resolve `device` themselves."""

    # Its chunks may be read or computed afresh in each pass.
    local, read_rate = False, STORAGE_RATE

    def __init__(self, data: Any, open_matrix: Callable[[Any], Source]) -> None:
        checks.check_matrix_shape(data.shape)
        if data.dtype.kind not in "fiub":
            raise checks.not_numbers(f"X holds {data.dtype} values")
        self.array, self._open_matrix = data, open_matrix
        self.dtype = interchange.precision_of(data)
        if is_sparse(data._meta):
            self.density = 0.05  # A guess, which only affects the choice of solver.
        self.rows = None
        if np.isnan(data.shape[1]) or not np.isnan(data.shape[0]):
            self.count_rows()
        self.columns = self.array.shape[1]

    def count_rows(self) -> None:
        """Find the lengths of chunks that have none, leaving the caller's array as it is."""
        if np.isnan(self.array.size):
            self.array = self.array.copy().compute_chunk_sizes()
        self.rows = self.array.shape[0]

    def choose_backend(
        self, pays: Callable[[Rates], bool] | None, *, warn: bool, fitting: bool
    ) -> Backend:
        """Return the CPU, where the client solves the small matrices that the workers send."""
        if warn and parse_device(self.device)[0] == "cuda":
            import dask

            obstacle = dask.delayed(cuda.obstacle)().compute()
            if obstacle is not None:
                warn_of_fallback(self.device, f"on Dask's workers, {obstacle}")
        return CpuBackend()

    def fold(
        self, backend: Backend, function: BlockFunction[T], merge: Merge[T], job: Pass
    ) -> T | None:
        import dask

        array = self.array.rechunk({0: -1, 1: "auto"} if job.axis else {1: -1})
        # One node holds the function, which may carry a large matrix, for all the tasks.
        shared = dask.delayed(
            partial(_fold_chunk, self._open_matrix, self.device, function, merge, job)
        )
        tasks, start = [], 0
        for chunk, length in zip(array.to_delayed().flat, array.chunks[job.axis], strict=True):
            weights = self.weights
            if weights is not None and job.axis == 0:
                weights = weights[start : start + length]
            tasks.append(dask.delayed(_call)(shared, chunk, start, weights))
            start += 0 if self.rows is None else length
        join, leaves = dask.delayed(partial(_merge_all, merge)), tasks
        while len(tasks) > 1:
            tasks = [join(*tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        try:
            with threads.claim():  # Dask's own threads take the place of BLAS's.
                result, backend.name = self._compute(tasks[0], leaves, array.chunks[job.axis], job)
        except ValueError:
            if job.axis:
                self.blame(backend, job)  # Raises for the first bad value by rows, if there is one.
            if self.rows is not None:
                raise
            self.count_rows()  # The message should count rows from the top, not within a chunk.
            return self.fold(backend, function, merge, job)
        return cast("T | None", result)

    def _compute(self, root: Any, leaves: list[Any], lengths: tuple[int, ...], job: Pass) -> Any:
        """Run the graph, reporting each finished leaf if a progress bar may be shown."""
        import dask

        if not self.progress.watched():
            return root.compute()
        # Asking for the leaves themselves would keep all their results in memory.
        marks = [dask.delayed(bool)(leaf) for leaf in leaves]
        sizes, done = {mark.key: size for mark, size in zip(marks, lengths, strict=True)}, 0

        def report(key: Any, *details: Any) -> None:
            nonlocal done
            if key in sizes and not np.isnan(sizes[key]):
                span, done = slice(done, done + sizes[key]), done + sizes[key]
                self.progress.report(span, self.length(job.axis), job.axis)

        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if client is None:
            return dask.compute(root, *marks, callbacks=[(None, None, None, report, None)])[0]
        from distributed import as_completed

        futures = client.compute([root, *marks])
        for future in as_completed(futures, loop=client.loop):
            if future.status == "error":
                break
            report(future.key)
        return futures[0].result()

    def map(
        self, backend: Backend, prepare: Prepare, tail: tuple[int, ...], out: Any = None
    ) -> Any:
        if out is not None:
            self.count_rows()
        array = self.array.rechunk({1: -1})
        prepare = deepcopy(prepare)  # The model may be edited before the result is computed.
        chunk = array._meta.data if is_sparse(array._meta) else array._meta
        meta = np.empty((0,) * (1 + len(tail)), self.dtype)
        written = None if out is None else Footprint(out)
        result = array.map_blocks(
            partial(_map_chunk, self._open_matrix, self.device, prepare, tail, written),
            chunks=(array.chunks[0], *tail),
            drop_axis=() if tail else 1,
            dtype=self.dtype,
            meta=meta if interchange.on_host(chunk) else interchange.like(meta, chunk),
        )
        if out is None:
            return result
        if result.shape != tuple(out.shape):
            raise ValueError(f"out has shape {out.shape}, and the scores have {result.shape}.")
        if _shares_this_process() or is_instance(out, "zarr", "Array"):
            result.store(_Target(out))
            return out
        return outputs.fill(backend, out, _gathered(result))  # Workers would each fill a copy.


def _shares_this_process() -> bool:
    """Tell whether tasks are given the caller's own objects, and not pickled copies."""
    import dask.threaded

    return dask.base.get_scheduler() in (None, dask.threaded.get, dask.local.get_sync)


def _gathered(array: Any) -> Iterator[tuple[slice, Host]]:
    """Compute rows a group of chunks at a time, and bring them to this process."""
    group, start = max(GATHERED_BYTES * array.npartitions // max(array.nbytes, 1), 1), 0
    for first in range(0, array.npartitions, group):
        rows = interchange.to_host(array.blocks[first : first + group])
        yield slice(start, start + len(rows)), rows
        start += len(rows)


class _Target:
    """`out` as Dask stores into it: each chunk is checked, and brought to its library."""

    def __init__(self, out: Any) -> None:
        self._out, self._token = out, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token  # Or Dask would pickle all of `out` to name its tasks.

    def __setitem__(self, index: tuple[slice, slice], scores: Array) -> None:
        outputs.write(self._out, index[0], scores)


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def _merge_all(merge: Merge[T], *outcomes: tuple[T | None, str]) -> tuple[T | None, str]:
    results, devices = zip(*outcomes, strict=True)
    # A merge may overwrite its first argument, and Dask may need any result again.
    present = [result for result in results if result is not None]
    if not present:
        return None, devices[0]
    return reduce(partial(merge, CpuBackend()), present[1:], deepcopy(present[0])), devices[0]


def _worker_backend(device: object, source: Source) -> Backend:
    backend = choose_backend(device, source.example, warn=False)
    return CpuBackend(threaded=False) if isinstance(backend, CpuBackend) else backend


def _fold_chunk(
    open_matrix: Callable[[Any], Source],
    device: object,
    function: BlockFunction[T],
    merge: Merge[T],
    job: Pass,
    chunk: Array,
    start: int,
    weights: Host | None,
) -> tuple[T | None, str]:
    """Return a chunk's result, on the host, and the device that it was computed on."""
    source = open_matrix(chunk)
    source.weights, source.first_row = weights, 0 if job.axis else start

    def placed(backend: Backend, block: Array, weights: Host | None, columns: slice) -> T:
        if job.axis:
            columns = slice(start + columns.start, start + columns.stop)
        return function(backend, block, weights, columns)

    backend = _worker_backend(device, source)
    with backend.active():
        return interchange.download(source.fold(backend, placed, merge, job)), backend.name


def _map_chunk(
    open_matrix: Callable[[Any], Source],
    device: object,
    prepare: Prepare,
    tail: tuple[int, ...],
    written: Footprint | None,
    chunk: Array,
    block_info: Any = None,
) -> Array:
    if written is not None:  # The graph does not show a file that a task opens.
        written.refuse_overlap(chunk)
    source = open_matrix(chunk)
    start = block_info[0]["array-location"][0][0]
    source.first_row = 0 if np.isnan(start) else int(start)
    backend = _worker_backend(device, source)
    with backend.active():
        return source.map(backend, prepare, tail)
