"""The one owner of worker threads and of the BLAS thread limit.

OpenBLAS threads a narrow product poorly, so blocks go to Python threads with BLAS held to one
thread each. Its limit is process-wide: two overlapping limits would leave it at 1 for good, and a
forked child would inherit it. Hence the lock, which a second caller does not wait for.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from typing import Any

import scipy.linalg  # noqa: F401  # SciPy's own OpenBLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
#: In a worker, what tells that its pool has been closed.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_saved: list[tuple[Any, int]] = []


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def available() -> int:
    """Return the caller's BLAS threads, or 1 for a BLAS that cannot be limited."""
    return min((library.num_threads for library in _libraries()), default=1)


def _restore() -> None:
    for library, count in _saved:
        library.set_num_threads(count)
    _saved.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _limit() -> None:
    for library in _libraries():
        library.set_num_threads(1)


@contextmanager
def claim() -> Iterator[int]:
    """Hold BLAS to one thread and yield how many workers may run in its place."""
    lock = _lock
    if not lock.acquire(blocking=False):
        yield 1
        return
    try:
        workers = available()
        _saved.extend([(library, library.num_threads) for library in _libraries()])
        _limit()
        yield workers
    finally:
        try:
            _restore()
        finally:
            lock.release()


class Pool:
    """Up to `size` threads, started as work arrives, that live until `close`.

    `ThreadPoolExecutor` refuses work once the main thread has ended, though others may run on for
    hours. `claimed` repeats BLAS's limit in each thread, since MKL's is per thread.
    """

    def __init__(self, size: int, *, claimed: bool = False) -> None:
        self._size, self._claimed = size, claimed
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[Any], Any], Any] | None]
        self._tasks = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._growing, self._abandoned = threading.Lock(), threading.Event()

    def submit[T, R](self, function: Callable[[T], R], item: T) -> Future[R]:
        """Queue ``function(item)``, or call it here if Python can start no thread."""
        future: Future[R] = Future()
        self._grow()
        if self._threads:
            self._tasks.put((future, function, item))
        else:
            future.set_result(function(item))
        return future

    def close(self) -> None:
        """Drop the work that has not started, and wait for the rest."""
        self._abandoned.set()
        self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _grow(self) -> None:
        with self._growing:
            if len(self._threads) < self._size:
                # A daemon, so that a pool which is never closed cannot keep Python from exiting.
                name = f"gpupca_{len(self._threads)}"
                thread = threading.Thread(
                    target=self._serve, args=[len(self._threads)], name=name, daemon=True
                )
                try:
                    thread.start()
                except RuntimeError:  # Python is exiting, or the system has no more threads.
                    self._size = len(self._threads)
                else:
                    self._threads.append(thread)

    def _serve(self, index: int) -> None:
        _abandoned.set(self._abandoned)
        if self._claimed:
            _limit()
            _start_on_own_core(index, self._size)
        while (task := self._tasks.get()) is not None:
            _complete(*task)
            del task  # Or its block and result would be held until the next one comes.
        self._tasks.put(None)  # For the next thread.


def _start_on_own_core(index: int, n_workers: int) -> None:
    """Move this thread to its share of the cores, and then leave it free.

    OpenBLAS's threads spin for a tenth of a second after each call. Linux takes their cores for
    busy and stacks the workers on the others, though a spinning thread yields to one beside it.
    """
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        with suppress(OSError):
            os.sched_setaffinity(0, cores[index::n_workers])
            os.sched_setaffinity(0, cores)


def _complete[R, T](future: Future[R], function: Callable[[T], R], item: T) -> None:
    try:
        stop_if_abandoned()
        future.set_result(function(item))
    except BaseException as error:
        future.set_exception(error)
        del future  # The error's traceback holds this frame, and a cycle would keep blocks alive.


def in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int, *, claimed: bool = False
) -> Generator[R, None, None]:
    """Map over threads that live for this call, with at most ``workers + 1`` items in flight.

    Results come in order, so sums do not depend on timing. `claimed` is as for `Pool`.
    """
    pending: deque[Future[R]] = deque()
    with closing(Pool(workers, claimed=claimed)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def stop_if_abandoned() -> None:
    """In a worker, give up the item in hand once its caller has failed or been interrupted."""
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise CancelledError
