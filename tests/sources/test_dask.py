"""Dask on a cluster of processes. test_containers.py covers its kinds of chunk."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import assert_accurate, decaying

X = decaying(2000, 30, "float32")


@pytest.fixture(scope="module")
def client():
    distributed = need("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def cluster(client):
    with need("dask").config.set(scheduler=client):
        yield client


def homebound(data, chunks):
    """A Dask array whose rows fail the test if they reach this process."""
    home = os.getpid()

    def guard(block):
        assert os.getpid() != home
        return block

    return need("dask.array").from_array(data, chunks).map_blocks(guard, meta=data[:0, :0])


def test_workers_reduce_for_every_solver(cluster, solver):
    data = decaying(300, 200, "float32")
    assert_accurate(gpupca.PCA(3, svd_solver=solver).fit(homebound(data, (70, 120))), data)


def test_a_users_back_end_reaches_the_workers(cluster):
    home = os.getpid()

    class Remote(gpupca.backends.Backend):
        name = "remote"

        def scatter(self, rows):
            assert os.getpid() != home
            return rows.T @ rows

    model = gpupca.PCA(3, device=Remote).fit(homebound(X, (250, -1)))
    assert_accurate(model, X)
    assert model.device_ == "remote"
    broken = type("Broken", (Remote,), {"scatter": lambda self, rows: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        gpupca.PCA(3, device=broken).fit(homebound(X, (2000, -1)))


def test_only_moments_reach_the_client(cluster, monkeypatch):
    sizes, gather = [], cluster.gather

    def measured(*args, **kwargs):
        result = gather(*args, **kwargs)
        sizes.append(len(need("cloudpickle").dumps(result)))
        return result

    monkeypatch.setattr(cluster, "gather", measured)
    gpupca.PCA(3).fit(homebound(X, (250, -1)))
    assert 0 < sum(sizes) < X.nbytes / 20


def test_progress_follows_the_workers(cluster, monkeypatch, capsys):
    monkeypatch.setattr("gpupca._runners.progress.DELAY", 0)
    assert_accurate(gpupca.PCA(3, progress=True).fit(homebound(X, (250, -1))), X)
    assert "gpupca pass 1" in capsys.readouterr().err
    with pytest.raises(ValueError, match="row 0, column 0"):
        gpupca.PCA(3, progress=True).fit(homebound(X, (2000, -1)) * np.nan)


def test_transform_is_lazy(cluster):
    model, rows = gpupca.PCA(3).fit(X), homebound(X, (250, 16))
    with need("dask").config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        scores = model.transform(rows[rows[:, 0] < np.inf])
        back = model.inverse_transform(scores)
    assert_allclose(scores.compute(), model.transform(X), atol=1e-4)
    assert_allclose(back.compute(), model.inverse_transform(model.transform(X)), atol=1e-4)
    assert model.score(rows) == pytest.approx(model.score(X))


def test_a_lazy_result_ignores_later_edits():
    model = gpupca.PCA(3).fit(X)
    right, lazy = model.transform(X), model.transform(need("dask.array").from_array(X, 500))
    model.components_ *= -1
    assert_allclose(lazy.compute(), right, atol=1e-4)


def test_workers_without_a_gpu_fall_back_with_one_warning(cluster, request):
    if request.config.cuda == "gpu":
        pytest.skip("these workers have a GPU")
    with pytest.warns(gpupca.DeviceFallbackWarning, match="on Dask's workers") as caught:
        model = gpupca.PCA(3, device="cuda").fit(homebound(X, (250, -1)))
    assert (len(caught), model.device_) == (1, "cpu")


def test_chunks_on_a_gpu_stay_there(cupy, solver):
    data = decaying(120, 100, "float32")
    rows = need("dask.array").from_array(data, (50, -1)).map_blocks(cupy.asarray)
    model = gpupca.PCA(3, svd_solver=solver).fit(rows)
    assert_accurate(model, data)
    assert model.device_ == "cuda:0"
    scores = model.transform(rows).blocks[0].compute()
    assert_allclose(scores.get(), model.transform(data[:50]), atol=1e-4)
    assert_allclose(model.transform(rows, out=np.empty((120, 3))), model.transform(data), atol=1e-4)


@pytest.fixture
def mortal_workers():
    """Two workers that nothing restarts, since a cluster can hang while one is being restarted."""
    distributed = need("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=0, **options) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads=1"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(cluster) as client:
                client.wait_for_workers(2, timeout=120)
                yield
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_worker_killed_in_mid_fit_changes_nothing(mortal_workers, tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    rows = need("dask.array").from_array(X, (200, -1)).map_blocks(die_once, meta=X[:0, :0])
    assert_accurate(gpupca.PCA(3).fit(rows), X)
    assert (tmp_path / "died").exists()
