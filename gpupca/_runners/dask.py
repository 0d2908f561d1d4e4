"""Dask arrays: each chunk is folded where it lies, and only the results travel."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial, reduce
from typing import Any, cast
from uuid import uuid4

import numpy as np

from .._arrays import interchange
from .._arrays.types import Array, Host, is_instance
from .._backends import cuda, threads
from .._backends.choice import choose_backend, host_backend, parse_device, warn_of_fallback
from .._core.backend import Backend
from .._core.projection import Prepare
from .._sources import open_matrix
from .._sources.dask import DaskSource
from .aliasing import Footprint
from .local import Runner
from .outputs import Target
from .passes import BlockFunction, Merge, Pass

#: Takes a chunk, its weights and its first row, and returns its runner.
ChunkOpener = Callable[[Array, Host | None, int], Runner]

#: Results merged by one task. More make a smaller graph, and hold more results in memory.
FAN_IN = 4
#: Scores fetched from other processes at once. More keep more workers busy, and cost memory here.
GATHERED_BYTES = 1 << 28


class DaskRunner(Runner):
    """Its workers resolve `device` themselves. The client solves what they send, on its CPU."""

    source: DaskSource

    def __init__(
        self,
        source: DaskSource,
        weights: Host | None,
        device: Any,
        progress: bool | str,
        *,
        warn: bool,
    ) -> None:
        super().__init__(source, host_backend(), weights, progress)
        self._device = device
        if warn and parse_device(device)[0] == "cuda":
            import dask

            obstacle = dask.delayed(cuda.obstacle)().compute()
            if obstacle is not None:
                warn_of_fallback(device, f"on Dask's workers, {obstacle}")

    def _fold[T](self, function: BlockFunction[T], merge: Merge[T], pass_: Pass) -> T | None:
        import dask

        self._count(pass_, self.source.n_rows or 0)
        array = self.source.array.rechunk({0: -1, 1: "auto"} if pass_.axis else {1: -1})
        # One node holds the function, which may carry a large matrix, for all the tasks.
        shared = dask.delayed(partial(_fold_chunk, self._chunk_opener(), function, merge, pass_))
        tasks, start = [], 0
        for chunk, length in zip(array.to_delayed().flat, array.chunks[pass_.axis], strict=True):
            weights = self.weights
            if weights is not None and pass_.axis == 0:
                weights = weights[start : start + length]
            tasks.append(dask.delayed(_call)(shared, chunk, start, weights))
            start += 0 if self.source.n_rows is None else length
        join, leaves = dask.delayed(partial(_merge_all, merge)), tasks
        while len(tasks) > 1:
            tasks = [join(*tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        try:
            with threads.claim():  # Dask's own threads take the place of BLAS's.
                result, self.device_name = self._compute(
                    tasks[0], leaves, array.chunks[pass_.axis], pass_
                )
        except ValueError:
            if pass_.axis:
                self._blame(pass_)  # Raises for the first bad value by rows, if there is one.
            if self.source.n_rows is not None:
                raise
            # The message should count rows from the top, not within a chunk.
            self.source = self.source.counted()
            return self._fold(function, merge, pass_)
        return cast("T | None", result)

    def _chunk_opener(self) -> ChunkOpener:
        return partial(_chunk_runner, self._device, self.source.gaps)

    def _compute(self, root: Any, leaves: list[Any], lengths: tuple[int, ...], pass_: Pass) -> Any:
        """Run the graph, reporting each finished leaf if a progress bar may be shown."""
        import dask

        if not self._progress.watched():
            return root.compute()
        # Asking for the leaves themselves would keep all their results in memory.
        marks = [dask.delayed(bool)(leaf) for leaf in leaves]
        sizes, done = {mark.key: size for mark, size in zip(marks, lengths, strict=True)}, 0

        def report(key: Any, *details: Any) -> None:
            nonlocal done
            if key in sizes and not np.isnan(sizes[key]):
                span, done = slice(done, done + sizes[key]), done + sizes[key]
                self._progress.report(span, self.source.length(pass_.axis), pass_.axis)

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

    def map(self, prepare: Prepare, row_shape: tuple[int, ...], out: Target | None = None) -> Any:
        if out is not None:
            self.source = self.source.counted()
        array = self.source.array.rechunk({1: -1})
        prepare = deepcopy(prepare)  # The model may be edited before the result is computed.
        chunk = interchange.stored_values(array._meta)
        meta = np.empty((0,) * (1 + len(row_shape)), self.precision)
        written = None if out is None else Footprint(out.array)
        result = array.map_blocks(
            partial(_map_chunk, self._chunk_opener(), prepare, row_shape, written),
            chunks=(array.chunks[0], *row_shape),
            drop_axis=() if row_shape else 1,
            dtype=self.precision,
            meta=meta if interchange.on_host(chunk) else interchange.like(meta, chunk),
        )
        if out is None:
            return result
        if result.shape != out.layout.matrix_shape:
            raise ValueError(
                f"out has shape {out.layout.shape}, and the scores have {result.shape}."
            )
        if _shares_this_process() or is_instance(out.array, "zarr", "Array"):
            result.store(_Stored(out))
            return out.array
        return out.fill(self.backend, _gathered(result))  # Workers would each fill a copy.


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


class _Stored:
    """`out` as Dask stores into it: each chunk is checked, and brought to its library."""

    def __init__(self, out: Target) -> None:
        self._out, self._token = out, uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token  # Or Dask would pickle all of `out` to name its tasks.

    def __setitem__(self, index: tuple[slice, slice], scores: Array) -> None:
        self._out.write(index[0], scores)


def _call[T](function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def _merge_all[T](merge: Merge[T], *outcomes: tuple[T | None, str]) -> tuple[T | None, str]:
    results, devices = zip(*outcomes, strict=True)
    # A merge may overwrite its first argument, and Dask may need any result again.
    present = [result for result in results if result is not None]
    if not present:
        return None, devices[0]
    return reduce(partial(merge, host_backend()), present[1:], deepcopy(present[0])), devices[0]


def _chunk_runner(
    device: Any, gaps: Host | None, chunk: Array, weights: Host | None, first_row: int
) -> Runner:
    source = open_matrix(chunk).with_gaps(gaps)
    # Dask's own threads take the place of the CPU back end's.
    backend = choose_backend(device, source.example, warn=False, threaded=False)
    return Runner(source, backend, weights, first_row=first_row)


def _fold_chunk[T](
    open_chunk: ChunkOpener,
    function: BlockFunction[T],
    merge: Merge[T],
    pass_: Pass,
    chunk: Array,
    start: int,
    weights: Host | None,
) -> tuple[T | None, str]:
    """Return a chunk's result, on the host, and the device that it was computed on."""

    def placed(backend: Backend, block: Array, weights: Host | None, span: slice) -> T:
        return function(backend, block, weights, slice(start + span.start, start + span.stop))

    with open_chunk(chunk, weights, 0 if pass_.axis else start) as runner:
        return interchange.download(runner.fold(placed, merge, pass_)), runner.device_name


def _map_chunk(
    open_chunk: ChunkOpener,
    prepare: Prepare,
    row_shape: tuple[int, ...],
    written: Footprint | None,
    chunk: Array,
    block_info: Any = None,
) -> Array:
    if written is not None:  # The graph does not show a file that a task opens.
        written.refuse_overlap(chunk)
    start = block_info[0]["array-location"][0][0]
    with open_chunk(chunk, None, 0 if np.isnan(start) else int(start)) as runner:
        return runner.map(prepare, row_shape)
