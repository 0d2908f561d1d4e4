"""The planner needs no data and no device."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gpupca
from gpupca._backends.cuda.hardware import FASTEST
from gpupca._core.spectrum import Shortfall
from gpupca._core.tuning import cpu_rates
from gpupca._plan.options import Options
from gpupca._plan.plan import Machine, plan, steps_after
from gpupca._sources.source import Description

from ..reference import assert_accurate, decaying, normal, reference

CPU, GB = cpu_rates(2), 1e9


def job_of(rows, columns, n_components, precision, **facts):
    return Description(rows, columns, precision, **facts), Options(n_components=n_components)


def names(job, rates=CPU, memory=20 * GB):
    return [(step.solver, step.precision) for step in plan(*job, Machine(rates, memory))]


@pytest.mark.parametrize(
    ("job", "first"),
    [
        (job_of(10**6, 128, 16, "float32"), "covariance_eigh"),
        (job_of(30_000, 1536, 0.95, "float32"), "covariance_eigh"),
        (job_of(2600, 1700, 450, "float32"), "covariance_eigh"),
        (job_of(1000, 50_000, 20, "float64"), "gram_eigh"),
        (job_of(103, 207_400, None, "float32"), "gram_eigh"),
        (job_of(10_000, 10_000, 20, "float32"), "krylov"),
        (job_of(20_000, 20_000, 50, "float32", density=0.005), "krylov"),
        (job_of(10_000, 10_000, 20, "float32", rereadable=False), "covariance_eigh"),
    ],
)
def test_each_shape_gets_its_solver(job, first):
    assert names(job)[0][0] == first


def test_each_step_is_more_careful_than_the_last():
    assert names(job_of(10_000, 10_000, 20, "float32")) == [
        ("krylov", "float32"),
        ("krylov", "float64"),
        ("covariance_eigh", "float32"),
        ("covariance_eigh", "float64"),
    ]


def test_a_shortfall_rules_out_the_steps_that_would_share_it():
    job = job_of(10_000, 10_000, 20, "float32")
    first, *steps = plan(*job, Machine(CPU, 20 * GB, can_dither=True))
    assert [step.dithered for step in steps] == [False, True, False, False]
    assert steps_after(first, Shortfall.PACE, steps) == steps[2:]
    assert steps_after(steps[1], Shortfall.PRECISION, steps[2:]) == steps[2:]
    iterative, direct = steps_after(first, Shortfall.PRECISION, steps)
    assert direct == steps[-1]
    assert (iterative.precision, iterative.allowance) == ("float64", direct.seconds)


def test_data_on_a_disk_is_read_once():
    job = (200_000, 2048, 5, "float32")
    assert names(job_of(*job))[0][0] == "krylov"
    assert names(job_of(*job, read_seconds=3.0))[0] == ("covariance_eigh", "float32")


@pytest.mark.parametrize(("count", "outcomes"), [(None, ["skipped", "done"]), (2, ["done"])])
def test_a_sample_foresees_that_float32_will_not_do(count, outcomes):
    steep = (normal(130_000, 50) * 0.7 ** np.arange(50) @ normal(50, 50)).astype("f4")
    model = gpupca.PCA(count, device="cpu").fit(steep)
    assert_accurate(model, steep)
    assert [step["outcome"] for step in model.steps_] == outcomes


@pytest.mark.parametrize(("shape", "noise"), [((130_000, 50), 1e-2), ((30_000, 320), 1e-3)])
def test_a_sample_foresees_that_the_noise_is_too_faint_for_float32(shape, noise):
    X = (normal(shape[0], 4) @ normal(4, shape[1], seed=1) + noise * normal(*shape)).astype("f4")
    model = gpupca.PCA(4, device="cpu", svd_solver="covariance_eigh").fit(X)
    assert [step["precision"] for step in model.steps_ if step["passes"]] == ["float64"]
    assert model.noise_variance_ == pytest.approx(reference(X).variances[4:].mean(), rel=1e-3)


def test_tensor_cores_favour_the_direct_solver():
    job = job_of(200_000, 4096, 50, "float32")
    assert (names(job)[0][0], names(job, FASTEST.rates())[0][0]) == ("krylov", "covariance_eigh")


@pytest.mark.parametrize("shape", [(10**6, 128), (10**6, 1024), (200_000, 4096), (4000, 200_000)])
def test_large_float32_jobs_use_the_tensor_cores(shape):
    solver, dtype = names(job_of(*shape, 50, "float32"), FASTEST.rates())[0]
    assert (solver.endswith("eigh"), dtype) == (True, "float32")


def test_scarce_memory_and_huge_orders_leave_only_krylov():
    assert {name for name, _ in names(job_of(10**5, 3000, 200, "float64"), memory=0.2 * GB)} == {
        "krylov"
    }
    assert {name for name, _ in names(job_of(40_000, 33_000, 900, "float64"), memory=np.inf)} == {
        "krylov"
    }
    with pytest.raises(MemoryError, match="limit of order 24,000"):
        names(job_of(40_000, 33_000, None, "float64"), memory=np.inf)


@pytest.mark.parametrize("name", ["randomized", "arpack", "krylov"])
def test_scikit_learns_iterative_solvers_are_exact_too(name):
    X = decaying(400, 300)
    model = gpupca.PCA(5, svd_solver=name).fit(X)
    assert model.solver_ == "krylov"
    assert_accurate(model, X)


def test_krylov_gives_way_on_a_flat_spectrum():
    X = normal(1200, 1000)
    assert names(job_of(*X.shape, 2, "float64"))[0][0] == "krylov"
    with threadpool_limits(2):
        model = gpupca.PCA(2, device="cpu").fit(X)
    assert [(step["solver"], step["outcome"]) for step in model.steps_] == [
        ("krylov", "slow"),
        ("covariance_eigh", "done"),
    ]
    assert_accurate(model, X)


@pytest.mark.parametrize("options", [{"tol": 0.05}, {"iterated_power": 2}])
def test_an_approximation_is_given_only_on_request(options):
    X = normal(400, 300)
    model = gpupca.PCA(5, svd_solver="randomized", **options).fit(X)
    error = np.abs(model.singular_values_ / reference(X).singular[:5] - 1).max()
    assert 1e-8 < error < (0.05 if "tol" in options else 0.1)


def test_a_streams_steps_count_the_rows_that_it_had():
    X = normal(300, 12)
    (step,) = gpupca.PCA(2).fit(iter([X, X])).steps_
    assert (step["passes"], step["operations"]) == (1, 600 * 12 * 12)
