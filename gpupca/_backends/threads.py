"""The one owner of worker threads and of the BLAS thread limit.

OpenBLAS threads a narrow product poorly, so blocks go to Python threads with BLAS held to one
thread each. Its limit is process-wide: two overlapping limits would leave it at 1 for good, and a
forked child would inherit it. Hence the lock, which a second caller does not wait for.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  # SciPy's own OpenBLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_lock = threading.Lock()
_worker = threading.local()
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


def in_order(
    function: Callable[[T], R], items: Iterable[T], workers: int, *, claimed: bool = False
) -> Generator[R, None, None]:
    """Map over threads that live for this call, with at most ``workers + 1`` items in flight.

    Results come in order, so sums do not depend on timing. `claimed` repeats the limit in each
    worker, since MKL's is per thread.
    """
    pending: deque[Future[R]] = deque()
    abandoned = threading.Event()

    def start() -> None:
        _worker.abandoned = abandoned
        if claimed:
            _limit()

    pool = ThreadPoolExecutor(workers, "gpupca", initializer=start)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """In a worker, give up the item in hand once its caller has failed or been interrupted."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError
