import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from gpupca import PCA, IncrementalPCA
from gpupca._backends.cpu import CpuBackend

from ..optional import need
from ..reference import B, assert_accurate, decaying, reference


def stream(batches, *args, put=np.asarray, **kwargs):
    model = IncrementalPCA(*args, **kwargs)
    for batch in batches:
        model.partial_fit(put(batch))
    return model


@pytest.mark.parametrize("count", [3, None, 0.999, "mle"])
@pytest.mark.parametrize("cuts", [[2], [1, 2, 3], [199], range(1, 200)])
def test_batches_of_any_size_give_the_batch_answer(backend, count, cuts):
    X = B + 1e9
    model = stream(np.split(X, cuts), count, put=backend.put, device=backend.device)
    assert model.n_components_ == PCA(count).fit(X).n_components_
    assert_accurate(model, X, one_pass=True)


@pytest.mark.parametrize("rows", [5, 1500])
def test_a_few_components_of_many_columns_are_good_to_rounding(rows):
    X = decaying(rows, 1000)
    model, right = IncrementalPCA(4, device="cpu").fit(X), reference(X).variances[:4]
    assert_allclose(model.explained_variance_, right, rtol=0, atol=100 * 2.0**-52 * right[0])
    assert_accurate(model, X)


def test_early_batches_cannot_hide_the_true_axis():
    model = stream([[[3, 0], [-3, 0]]] + [[[0, 2], [0, -2]]] * 10, 1)
    assert_allclose(model.components_, [[0, 1]], atol=1e-15)
    assert_allclose(model.explained_variance_, [80 / 21])


def test_attributes_are_scikit_learns_when_it_is_exact_too():
    X = decaying(100, 6)
    ours, theirs = IncrementalPCA().fit(X), sklearn.decomposition.IncrementalPCA().fit(X)
    for name in vars(theirs):
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10, err_msg=name)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_merged_shards_give_the_whole_fit(options):
    X, weights = decaying(300, 8, "float32") + 1000, np.random.default_rng(0).random(300)
    parts = [slice(0, 2), slice(2, 250), slice(250, 300)]
    shards = [IncrementalPCA().fit(X[part], sample_weight=weights[part]) for part in parts]
    before = pickle.dumps(shards)
    model = IncrementalPCA(4, **options)
    for shard in [*shards[::-1], IncrementalPCA()]:
        assert model.merge(shard) is model
    assert_accurate(model, X, weights, one_pass=True)
    assert model.n_samples_seen_ == 300
    assert pickle.dumps(shards) == before


def test_merge_refuses_other_features():
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    model = IncrementalPCA().fit(frame)
    for other in (frame[["b", "a", "c"]], B[:, :2]):
        with pytest.raises(ValueError, match="different features"):
            model.merge(IncrementalPCA().fit(other))
    with pytest.raises(TypeError, match="not a PCA"):
        model.merge(PCA().fit(frame))


def test_the_solve_waits_until_a_result_is_read(monkeypatch):
    calls, eigh = [], CpuBackend.eigh
    monkeypatch.setattr(CpuBackend, "eigh", lambda *args: calls.append(1) or eigh(*args))
    model = stream(np.split(B, 10), 2)
    assert_allclose([model.mean_, model.var_], [B.mean(axis=0), B.var(axis=0)])
    assert not calls
    model.transform(B), model.components_, model.explained_variance_ratio_
    assert len(calls) == 1


@pytest.mark.parametrize("bad", [B[:, :2], B * np.nan, B[:0, :2], [["a", "b", "c"]], B * 1e200])
def test_a_bad_batch_loses_nothing(bad):
    model = stream([B[:50]])
    with pytest.raises(ValueError, match=r"features|NaN|text|overflows"):
        model.partial_fit(bad)
    assert_accurate(model.partial_fit(B[50:]), B)


def test_a_batch_of_weight_zero_changes_nothing():
    model = IncrementalPCA().partial_fit(B + 9, sample_weight=np.zeros(200)).partial_fit(B)
    assert_accurate(model.partial_fit(B + 9, sample_weight=np.zeros(200)), B)


def test_the_width_of_the_scores_is_steady_from_the_second_row():
    model = stream([B[:1]], 3, whiten=True)
    with pytest.raises(NotFittedError, match="1 sample"):
        model.transform(B)
    scores = model.partial_fit(B[1:2]).transform(B[:2])
    assert_allclose(np.abs(scores), [[0.5**0.5, 0, 0]] * 2)


def test_an_edit_lasts_until_the_next_batch():
    model = stream([B[:100]])
    scores = model.transform(B)
    model.components_ = -model.components_
    assert_allclose(model.transform(B), -scores)
    assert_accurate(model.partial_fit(B[100:]), B)


def test_a_null_axis_whitens_to_zero():
    X = np.c_[B, B.sum(axis=1)]
    scores = stream(np.split(X, 4), whiten=True).transform(X)
    assert_array_equal(scores[:, 3], 0)
    assert_allclose(scores[:, :3].var(axis=0, ddof=1), 1)


def test_an_empty_batch_changes_nothing():
    model = IncrementalPCA().partial_fit(B[:0]).partial_fit(B)
    assert_accurate(model.partial_fit(B[:0], sample_weight=[]), B)


@pytest.mark.parametrize("solved", [False, True])
def test_a_parameter_takes_effect_at_once(solved):
    model = stream([B[:100], B[100:]])
    assert not solved or model.transform(B).shape == (200, 3)
    assert model.set_params(n_components=2).transform(B).shape == (200, 2)
    model.standardize = True
    assert_accurate(model, B)
    edited = model.components_ = -model.components_
    assert model.set_params(n_components=2, whiten=True).components_ is edited
    with pytest.raises(ValueError, match="n_components=9"):
        model.set_params(n_components=9).transform(B)


def test_results_are_in_vars_and_reading_them_changes_no_hash():
    model = stream([B], 2)
    before = joblib.hash(stream([B], 2))
    model.transform(B)
    assert joblib.hash(model) == before
    assert vars(stream([B], 2)).keys() >= {name for name in vars(PCA().fit(B)) if name[-1] == "_"}


@pytest.mark.parametrize("earlier", [[], [3 * B + 1]])
def test_copied_attributes_cannot_take_more_rows(earlier):
    fitted, copied = stream([B]), stream(earlier)
    for name, value in vars(fitted).items():
        if name.endswith("_"):
            setattr(copied, name, value)
    assert_allclose(copied.transform(B), fitted.transform(B))
    for call in (
        lambda: copied.partial_fit(B),
        lambda: copied.merge(fitted),
        lambda: fitted.merge(copied),
    ):
        with pytest.raises(ValueError, match=r"use save and gpupca.load, or merge"):
            call()
    assert_accurate(copied.fit(B[:50]).partial_fit(B[50:]), B)


def test_threads_lose_no_rows_and_see_whole_states():
    X = decaying(2000, 6)
    model = stream([X[:10]])

    def work(part):
        for batch in np.split(part, 50):
            # All components keep a row's distance from the mean, whichever state they are from.
            scores = model.partial_fit(batch).transform(X[:2])
            assert np.linalg.norm(scores[0] - scores[1]) == pytest.approx(
                np.linalg.norm(X[0] - X[1])
            )

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, np.split(X, 4)))
    finally:
        sys.setswitchinterval(interval)
    assert_accurate(model, np.r_[X[:10], X])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_solve_runs(monkeypatch):
    model, solving, forked = stream([B], device="cpu"), threading.Event(), threading.Event()
    eigh = CpuBackend.eigh

    def slow(*arguments):
        if threading.current_thread().name == "solver":
            solving.set()
            forked.wait()
        return eigh(*arguments)

    monkeypatch.setattr(CpuBackend, "eigh", slow)
    threading.Thread(target=model.fit_transform, args=[B], name="solver").start()
    solving.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_accurate(model.partial_fit(B), np.r_[B, B]), daemon=True
    )
    child.start()
    forked.set()
    child.join(60)
    assert child.exitcode == 0
