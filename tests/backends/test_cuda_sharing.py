"""Sharing a GPU: memory goes back, nothing is freed under queued work, and waits are few."""

import copy
import gc
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._backends import cuda

from .. import foreign
from ..conftest import cuda_backend, tune
from ..foreign import Tensor
from ..optional import need
from ..reference import assert_accurate, decaying, normal

X = decaying(4000, 64, "float32")


@pytest.fixture
def pool(cupy):
    module = need("gpupca._backends.cuda.pool")
    gc.collect()
    module._pool.free_all_blocks()
    return module


@pytest.fixture
def two_cards(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")


def failing_fit(X):
    with pytest.raises(ValueError, match="NaN") as caught:
        gpupca.PCA(3, device="cuda").fit(np.r_[X, X * np.nan])
    return caught  # Its traceback stays alive, as in a notebook.


CALLS = {
    "fit": lambda X: gpupca.PCA(3, device="cuda").fit(X),
    "krylov": lambda X: gpupca.PCA(3, device="cuda", svd_solver="krylov").fit(X),
    "wide": lambda X: gpupca.PCA(3, device="cuda").fit(X.T),
    "fit_transform": lambda X: gpupca.PCA(3, device="cuda").fit_transform(X),
    "stream": lambda X: gpupca.PCA(3, device="cuda").fit(iter([X, X])).transform(iter([X])),
    "partial_fit": lambda X: gpupca.IncrementalPCA(3, device="cuda").partial_fit(X).partial_fit(X),
    "stack": lambda X: gpupca.batched_pca(X.reshape(40, 100, 64), 2, device="cuda"),
}


@pytest.mark.parametrize("name", [*CALLS, "failure"])
@pytest.mark.parametrize("on_card", [False, True])
def test_a_call_gives_its_memory_back(cupy, pool, monkeypatch, name, on_card):
    monkeypatch.setattr(pool, "RESERVE", 1 << 16)
    given, default = (
        cupy.asarray(X) if on_card and name in CALLS else X,
        cupy.get_default_memory_pool(),
    )
    default.free_all_blocks()
    before = default.total_bytes()
    gc.disable()
    try:
        result = CALLS.get(name, failing_fit)(given)
        assert pool._pool.total_bytes() <= pool.RESERVE
    finally:
        gc.enable()
    assert default.total_bytes() - before < X.nbytes / 4  # The result, at most.
    del result


def test_a_batch_leaves_no_scatter_in_the_pool(cupy, pool, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE", 1 << 12)
    model = gpupca.IncrementalPCA(3, device="cuda")
    for _ in range(2):
        model.partial_fit(X)
        assert pool._pool.total_bytes() <= pool.RESERVE


def test_the_other_cards_memory_goes_back_too(cupy, pool, two_cards, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE", 1 << 12)
    with cupy.cuda.Device(1):
        given = cupy.asarray(X)[:, ::2]
    gpupca.PCA(3, device="cuda:0").fit_transform(given)
    with cupy.cuda.Device(1):
        assert pool._pool.total_bytes() <= pool.RESERVE


def test_a_stream_on_another_card_leaves_the_current_ones_stream_alone(cupy, two_cards, request):
    with cupy.cuda.Device(1):
        given = cupy.asarray(X)
    with cupy.cuda.Stream() if request.config.cuda == "gpu" else nullcontext():
        model = gpupca.IncrementalPCA(3).partial_fit(given)
        assert_accurate(pickle.loads(pickle.dumps(model)), X)
        assert_accurate(gpupca.PCA(3, device="cpu").fit(given.T), X.T)


def test_a_producer_keeps_its_own_allocator(cupy):
    allocators = []

    def blocks():
        for part in np.split(X, 4):
            allocators.append(cupy.cuda.get_allocator())
            yield cupy.asarray(part)

    gpupca.PCA(3).fit(blocks())
    assert allocators == [cupy.cuda.get_allocator()] * 4


def test_a_large_result_for_another_library_is_not_copied(cupy, pool, monkeypatch):
    monkeypatch.setattr(pool, "RESERVE", 1 << 12)
    model = gpupca.PCA(3).fit(X)
    scores = Tensor(cupy.asarray(model.transform(X)))
    monkeypatch.setattr(foreign.NAMESPACE, "asarray", None)
    rows = model.inverse_transform(scores).array.get()
    assert_allclose(rows, model.inverse_transform(model.transform(X)), atol=1e-4)


def test_work_avoids_the_callers_allocator_and_results_use_it(cupy):
    sizes, given = [], cupy.asarray(X)

    def allocator(size):
        sizes.append(size)
        return cupy.get_default_memory_pool().malloc(size)

    with cupy.cuda.using_allocator(allocator):
        scores = gpupca.PCA(3).fit_transform(given)
        assert cupy.cuda.get_allocator() is allocator
    assert sizes == [scores.nbytes]


def test_memory_that_the_callers_pool_holds_is_counted_and_used(cupy, pool, machine):
    own = cupy.cuda.MemoryPool()
    spare = [own.malloc(1 << power) for power in range(9, 24) for _ in range(20)]
    del spare
    machine.free, machine.capacity = 0, machine.held()
    with cupy.cuda.using_allocator(own.malloc):
        assert cuda.open_backend(0).free_memory() == own.free_bytes()
        assert_accurate(gpupca.PCA(3, device="cuda:0").fit(X), X)
        own.set_limit(1 << 20)
        assert cuda.open_backend(0).free_memory() <= 1 << 20
    own.free_all_blocks()


def test_a_full_card_is_blamed_on_other_frameworks_too(pool, machine):
    assert cuda.obstacle() is None
    need("cupy").get_default_memory_pool().free_all_blocks()
    machine.capacity = machine.held()
    with pytest.raises(MemoryError, match=r"Out of memory.*torch\.cuda\.empty_cache"):
        gpupca.PCA(3, device="cuda").fit(X)

    def rmm(size):
        raise MemoryError("std::bad_alloc")

    with need("cupy").cuda.using_allocator(rmm), pytest.raises(MemoryError, match="empty_cache"):
        gpupca.PCA(3, device="cuda").fit(X)
    machine.free = 1 << 20
    with pytest.raises(MemoryError, match=r"needs about.*torch\.cuda\.empty_cache"):
        gpupca.PCA(device="cuda").fit(np.broadcast_to(1.0, (3000, 3000)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_panels_from_another_card_arrive_whole(cupy, two_cards, monkeypatch, dtype):
    tune(monkeypatch, cuda_backend(), block_bytes=1 << 17)
    wide = decaying(30, 6000).astype(need("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)
    with cupy.cuda.Device(1):
        given = cupy.asarray(wide)
    assert_accurate(gpupca.PCA(2, device="cuda:0").fit(given), wide.astype("f4"))


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("home", [0, 1])
def test_another_librarys_memory_outlives_our_work_on_it(cupy, two_cards, solver, dtype, home):
    def tensor(rows):
        with cupy.cuda.Device(home):
            return Tensor(cupy.asarray(rows), dtype)

    model = gpupca.PCA(3, device="cuda:0", svd_solver=solver)
    assert_accurate(model.fit(tensor(X[:300])), X[:300])
    model.set_params(svd_solver="auto").fit(tensor(rows) for rows in np.split(X, 4))
    assert_accurate(model, X)


def test_another_library_gets_results_in_its_own_memory(cupy):
    model = gpupca.PCA(3).fit(X)
    given = Tensor(cupy.asarray(X))
    scores = model.transform(given)
    assert isinstance(scores, Tensor)
    assert_allclose(scores.array.get(), model.transform(X), atol=1e-4)


def test_a_far_strided_tensor_is_not_indexed_in_32_bits(cupy, real_gpu):
    from gpupca._backends.cuda.transfer import borrow

    small = cupy.empty(4, "f4")
    memory = cupy.cuda.UnownedMemory(small.data.ptr, 1 << 33, small)
    far = cupy.ndarray((1000, 4), "f4", cupy.cuda.MemoryPointer(memory, 0), (1 << 22, 4))
    view = borrow(Tensor(far))
    assert (view.shape, view.strides, view.data.ptr) == (far.shape, far.strides, far.data.ptr)
    assert not view[:900]._index_32_bits


def counted(machine, call, *args):
    names = ("waits", "memory_queries", "allocations", "downloaded")
    call(*args)
    machine.wait()
    before = {name: getattr(machine, name) for name in names}
    call(*args)
    return SimpleNamespace(**{name: getattr(machine, name) - before[name] for name in names})


@pytest.mark.parametrize("penalty", [2, 64])
def test_a_fit_waits_only_a_few_times(cupy, machine, penalty):
    machine.float64_penalty = penalty
    given = cupy.asarray((normal(12_000, 512) / np.arange(1, 513) ** 0.5).astype("f4"))
    assert counted(machine, gpupca.PCA(16).fit, given).waits <= 4


def test_an_iteration_on_the_card_waits_once_for_each_product(cupy, machine):
    model = gpupca.PCA(5, svd_solver="krylov")
    waits = counted(machine, model.fit, cupy.asarray(decaying(600, 500, "float32"))).waits
    n_products = model.steps_[0]["passes"] - 1
    assert waits <= 2 * n_products + 5  # Each convergence test waits too.


@pytest.mark.parametrize("on_card", [False, True])
@pytest.mark.parametrize("width", [64, 1024])
def test_a_small_transform_waits_once_and_asks_for_no_memory(cupy, pool, machine, on_card, width):
    rows = decaying(100, width, "float32")
    model = gpupca.PCA(16, device="cuda").fit(rows)
    counts = counted(machine, model.transform, cupy.asarray(rows) if on_card else rows)
    assert (counts.waits, counts.memory_queries, counts.allocations) == (1, 0, 0)


def test_a_stream_keeps_its_scatter_on_the_card(cupy, machine):
    model = gpupca.IncrementalPCA(3)
    assert counted(machine, model.partial_fit, cupy.asarray(X)).downloaded <= 5 * 8 * X.shape[1]


def test_a_scatter_on_the_card_is_copied_saved_merged_and_continued(cupy, tmp_path):
    model = gpupca.IncrementalPCA(3).partial_fit(cupy.asarray(X[:1000]))
    model.save(tmp_path / "model.npz")
    twins = [
        copy.copy(model),
        pickle.loads(pickle.dumps(model)),
        gpupca.load(tmp_path / "model.npz"),
    ]
    for twin in twins:
        assert_accurate(twin.partial_fit(X[1000:2000]).partial_fit(cupy.asarray(X[2000:])), X)
    assert_accurate(gpupca.IncrementalPCA(3).fit(X[1000:]).merge(model), X)
    assert_accurate(model, X[:1000])


def test_blocks_share_one_accumulator(cupy, small_blocks, monkeypatch):
    kind, totals = cuda_backend(), []
    add_outer = kind.add_outer

    def watched(self, total, root, sign, term=None):
        totals.extend([] if term is None else [total.data.ptr])
        add_outer(self, total, root, sign, term)

    monkeypatch.setattr(kind, "add_outer", watched)
    tune(monkeypatch, kind, block_bytes=X.nbytes // 5)
    assert_accurate(gpupca.PCA(3).fit(cupy.asarray(X)), X)
    assert (len(totals), len(set(totals))) == (4, 1)
