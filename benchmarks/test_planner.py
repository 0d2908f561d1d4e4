"""The planner's choice beside each named solver, over a grid of shapes."""

import pytest

import gpupca

from . import data
from .timing import duration

SHAPES = [(300, 200), (100_000, 60), (40_000, 400), (25_000, 1_200), (6_000, 3_000), (2_500, 2_500)]
SHAPES += [(1_500, 9_000), (400, 40_000), (2_000, 25_000)]
GRID = [
    (*shape, count, kind)
    for shape in SHAPES
    for count, kind in [(3, "float32"), (40, "float32"), (15, "float64")]
]
GRID += [
    (30_000, 600, 10, 0.03),
    (30_000, 1_500, 30, 0.2),
    (8_000, 3_000, 10, 0.01),
    (1_200, 30_000, 30, 0.02),
]


@pytest.mark.parametrize(("rows", "columns", "count", "kind"), GRID)
def test_choice(race, report, size, small, rows, columns, count, kind):
    shape, dense = size(rows, columns), isinstance(kind, str)
    X = data.factors(*shape, kind) if dense else data.log_counts(*shape, max(kind, 0.2 * small))

    def fit(solver):
        return lambda: gpupca.PCA(count, device="cpu", svd_solver=solver).fit(X)

    # "full" does at least twice the work of the direct solver on the short side.
    names = (
        ["krylov"]
        + ["covariance_eigh"] * (columns <= 3 * rows)
        + ["gram_eigh"] * (rows <= 3 * columns)
    )
    mine, others = race(fit("auto"), {name: fit(name) for name in names}, rounds=1 if small else 3)
    best = min(others, key=lambda name: others[name].seconds)
    assert (
        data.variance_error(
            mine.result.explained_variance_, others[best].result.explained_variance_
        )
        < 1e-4
    )
    ratio = mine.seconds / others[best].seconds
    report(
        "The planner",
        order=-ratio,
        job=f"{rows:,}×{columns:,} {kind if dense else f'sparse {kind:.0%}'}, k={count}",
        chosen=mine.result.solver_,
        time=duration(mine.seconds),
        best=best,
        chosen_over_best=f"{ratio:.2f}x",
    )
