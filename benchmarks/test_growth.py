"""Time and memory at ten times the rows, and at ten times the columns."""

from functools import partial

import numpy as np
import pytest

import gpupca
from gpupca import analysis
from tests.memory import peak_bytes

from . import data, inputs

PCA = partial(gpupca.PCA, 8, device="cpu")
#: The smaller matrix, and the axis that grows. The side that grows is the long one, but for the
#: last, where a fit's operations grow up to a hundredfold.
GROWTH = {
    "rows of 60,000×90": ((60_000, 90), 0),
    "columns of 300×12,000": ((300, 12_000), 1),
    "columns of 30,000×120": ((30_000, 120), 1),
}


def applying(method, container="NumPy", **options):
    def prepare(X):
        X = np.where(data.hidden(X.shape, 0.05), np.nan, X) if "missing" in options else X
        X = inputs.held_as(container, X, None)
        model = PCA(**options)
        return partial(getattr(model if method == "fit" else model.fit(X), method), X)

    return prepare


def reading(function):
    return lambda X: partial(function, PCA().fit(X), X)


JOBS = {
    # The yardstick: a larger matrix leaves the cache, and a larger result needs fresh pages.
    "NumPy's copy": lambda X: X.copy,
    "fit": applying("fit"),
    "fit, pandas": applying("fit", "pandas"),
    "fit, CSR": applying("fit", "CSR"),
    "fit, stream": applying("fit", "stream"),
    'fit, missing="mean"': applying("fit", missing="mean"),
    'fit, missing="iterative"': applying("fit", missing="iterative"),
    "transform": applying("transform"),
    "transform, CSR": applying("transform", "CSR"),
    'transform, whiten="zca"': applying("transform", whiten="zca"),
    "score_samples": applying("score_samples"),
    "impute": applying("impute", missing="mean"),
    "outliers": reading(analysis.outliers),
    "bootstrap": reading(partial(analysis.bootstrap, n_resamples=3)),
    "parallel_analysis": lambda X: partial(analysis.parallel_analysis, X, n_permutations=2),
}


@pytest.mark.parametrize("growth", GROWTH)
@pytest.mark.parametrize("job", JOBS)
def test_ten_times(race, report, small, job, growth):
    shape, axis = GROWTH[growth]
    if small and (axis or "," in job):
        pytest.skip("not small")
    shape = np.minimum(shape, 40) if small else np.array(shape)
    shorter = JOBS[job](data.factors(*shape, rank=40))
    longer = JOBS[job](data.factors(*shape * np.where(np.arange(2) == axis, 10, 1), rank=40))
    mine, others = race(longer, {"shorter": shorter}, rounds=1 if small else 3)
    report(
        f"At ten times the {growth}",
        job=job,
        time=f"{mine.seconds / others['shorter'].seconds:.1f}x",
        memory=f"{peak_bytes(longer) / peak_bytes(shorter):.1f}x",
    )
    assert not others["shorter"].failure
