"""Concurrent, forked and interrupted fits: right answers, and BLAS left as it was."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca._backends import threads
from gpupca._backends.cpu import CpuBackend

from ..conftest import tune
from ..reference import B, assert_accurate, decaying

X = decaying(20_000, 120, "float32")
SOLVERS = ["auto", "krylov"] * 4


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


limitable = pytest.mark.skipif(not blas_threads(), reason="this BLAS's threads cannot be limited")


@pytest.fixture(autouse=True)
def _blas_is_left_as_it_was():
    with threadpool_limits(2):
        yield
        assert set(blas_threads()) <= {2}
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpupca")]


def fit(solver):
    return gpupca.PCA(3, device="cpu", svd_solver=solver).fit(X)


def fit_and_report(solver):
    return fit(solver), blas_threads()


def test_eight_threads_at_once():
    with ThreadPoolExecutor(8) as pool:
        for model in pool.map(fit, SOLVERS):
            assert_accurate(model, X)


def test_a_short_stream_starts_no_thread(monkeypatch):
    monkeypatch.setattr(threads, "Pool", None)
    assert_accurate(gpupca.PCA(3, device="cpu").fit(iter([X[:50], X[50:90]])), X[:90])


def test_joblib_workers():
    for model in joblib.Parallel(2)(joblib.delayed(fit)(solver) for solver in SOLVERS[:2]):
        assert_accurate(model, X)


@limitable
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_mid_fit_gets_its_threads_back():
    with threads.claim(), multiprocessing.get_context("fork").Pool(1) as pool:
        model, counts = pool.apply_async(fit_and_report, ["krylov"]).get(120)
    assert set(counts) == {2}
    assert_accurate(model, X)


def test_a_blas_that_cannot_be_limited_does_its_own_threading(monkeypatch):
    seen, scatter = set(), CpuBackend.scatter
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(
        CpuBackend, "scatter", lambda *args: seen.add(threading.get_ident()) or scatter(*args)
    )
    assert_accurate(fit("covariance_eigh"), X)
    assert seen == {threading.get_ident()}


@limitable
@pytest.mark.parametrize("limit", [1, 2])
def test_the_callers_limit_sets_the_workers(monkeypatch, limit):
    tune(monkeypatch, CpuBackend, blas_operations=0)
    seen, scatter = set(), CpuBackend.scatter

    def watched(self, rows):
        seen.add((threading.get_ident(), *set(blas_threads())))
        return scatter(self, rows)

    monkeypatch.setattr(CpuBackend, "scatter", watched)
    with threadpool_limits(limit):
        fit("auto")
    assert 1 <= len(seen) <= limit
    assert {count for _, count in seen} == {1}
    assert (threading.get_ident() in {ident for ident, _ in seen}) == (limit == 1)


@pytest.mark.parametrize("solver", SOLVERS[:2])
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_ctrl_c_stops_the_workers_and_keeps_the_model(
    small_blocks, monkeypatch, interrupt, solver, method
):
    model = gpupca.PCA(3, device="cpu", svd_solver=solver).fit(B)
    before, calls, subtract = pickle.dumps(model), [], CpuBackend.subtract

    def interrupted(self, *args):
        calls.append(1)
        if len(calls) == 5:
            interrupt()
        return subtract(self, *args)

    monkeypatch.setattr(CpuBackend, "subtract", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(X)
    assert len(calls) < 100  # Of 2,500 blocks.
    assert pickle.dumps(model) == before


CAPPED = """
import resource, numpy as np, psutil, pytest, gpupca
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, -1))
class Unread:
    dtype, chunks = np.dtype("f4"), None
    def __init__(self, *shape): self.shape = shape
    def __getitem__(self, index):
        assert index[0].stop == 0, "the data was read"
        return np.empty((0, 0), "f4")
small = gpupca.PCA(device="cpu").fit(np.eye(3))
for call, X in [
    (gpupca.PCA(device="cpu").fit, Unread(15_000, 15_000)),
    (gpupca.PCA(device="cpu").fit, Unread(1_000, 10**6)),
    (gpupca.IncrementalPCA(2, device="cpu").partial_fit, Unread(10**5, 15_000)),
    (lambda C: gpupca.PCA(device="cpu").fit_covariance(C, n_samples=10**5), Unread(9000, 9000)),
    (lambda X: gpupca.batched_pca(X, 2, device="cpu"), np.broadcast_to(1.0, (2, 9000, 9000))),
    (small.transform, Unread(10**9, 3)),
]:
    with pytest.raises(MemoryError, match=r"needs about .* GB, and [01].* GB is free. .*[Pp]ass"):
        call(X)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_an_impossible_job_is_refused_before_any_reading():
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


OUTLIVING = """
import atexit, threading, numpy as np, gpupca
from threadpoolctl import threadpool_limits
from gpupca._runners import progress
progress.DELAY = 0
threadpool_limits(2)
X = np.random.default_rng(0).normal(size=(20_000, 120))
def blocks():
    yield X
    threading.main_thread().join()
    yield from [X] * 4
def fit(data):
    print(gpupca.PCA(3, device="cpu", progress=True).fit(data).n_samples_, flush=True)
threading.Thread(target=lambda: (fit(blocks()), fit(X))).start()
atexit.register(fit, X[1:])
"""


def test_fits_go_on_after_the_main_thread_ends():
    command = [sys.executable, "-c", OUTLIVING]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert run.stdout.split() == ["100000", "20000", "19999"], run.stderr


def test_uploads_need_no_executor(cupy, monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert_accurate(gpupca.PCA(3, device="cuda").fit(iter([X, X[:0]])), X)


def test_the_caller_does_the_work_if_no_thread_can_start(host_backend, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_accurate(host_backend.pca(3).fit(X[:2000]), X[:2000])


def test_results_are_in_order_with_few_items_in_flight():
    taken = []
    items = (taken.append(item) or item for item in range(50))
    results = []
    for result in threads.in_order(lambda item: -item, items, 3):
        assert len(taken) <= len(results) + 4
        results.append(result)
    assert results == [-item for item in range(50)]


TIGHT = """
import resource, numpy as np, psutil, gpupca
rng = np.random.default_rng(0)
gpupca.PCA(2, device="cpu").fit(iter([rng.standard_normal((3000, 300))]))  # BLAS takes its buffers.
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 220 * 10**6, -1))
blocks = (rng.standard_normal((500, 1500)) / np.arange(1, 1501) ** 0.5 for _ in range(30))
model = gpupca.PCA(2, device="cpu").fit(blocks)
print(model.n_samples_, *model.explained_variance_.round(1), *model.components_.argmax(axis=1))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_blocks_shrink_to_the_memory_that_is_left():
    run = subprocess.run([sys.executable, "-c", TIGHT], capture_output=True, text=True)
    assert run.stdout.strip() == "15000 1.0 0.5 0 1", run.stderr
