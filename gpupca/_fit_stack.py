"""The fit of a stack of matrices: all at once, or large ones one by one."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ._arrays.dtypes import precision_of
from ._arrays.types import BYTES, EPS, Array, Host
from ._backends.choice import Job, choose_backend, device_to_resume
from ._core import accuracy, moments, rank, stacks
from ._core.backend import Backend
from ._core.model import Model, public_attributes
from ._fit import fitting
from ._plan import costs
from ._plan.options import Options
from ._plan.plan import expected_seconds
from ._runners import outputs
from ._solvers.stacked import map_parts, solve_stack
from ._sources import checks, open_matrix
from ._sources.source import Description

#: The attributes that a stack lacks.
_OF_ONE_FIT = ("steps_", "var_", "feature_variance_")


def fit_stack(array: Array, weights: Host | None, options: Options) -> dict[str, Any]:
    """Fit each matrix, and return the attributes, with leading axes and in the array's library.

    `weights` has one row for each matrix.
    """
    *leading, n_rows, n_columns = shape = tuple(array.shape)
    n_live = np.array([n_rows]) if weights is None else np.count_nonzero(weights, axis=1)
    try:
        options.check_shape(int(n_live.min()), n_columns)
    except ValueError as error:
        if weights is None:
            raise
        name = checks.matrix_name(int(n_live.argmin()), shape[:-2])
        raise ValueError(f"{name} has {n_live.min()} rows of non-zero weight. {error}") from None
    options = replace(options, n_components=options.count or min(int(n_live.min()), n_columns))

    there_and_back = 2 * BYTES["float64"] * math.prod(shape)
    job = Job(partial(costs.stack_seconds, shape), bytes_to_send=there_and_back)
    backend = choose_backend(options.device, array, job=job)
    with backend.active():
        fit = _fit_each if _is_quicker_one_by_one(backend, array, options) else _fit_together
        attributes = fit(backend, array, weights, options)
        attributes["n_samples_"] = n_rows if weights is None else backend.asarray(n_live)
        for name in [name for name, value in attributes.items() if hasattr(value, "shape")]:
            stacked = backend.xp.reshape(attributes[name], (*leading, *attributes[name].shape[1:]))
            attributes[name] = outputs.deliver(backend, stacked, array)
            del stacked
    solver = "covariance_eigh" if n_rows >= n_columns else "gram_eigh"
    return {"solver_": solver} | attributes | {"device_": backend.name}


def _is_quicker_one_by_one(backend: Backend, array: Array, options: Options) -> bool:
    """Large matrices repay a plan each, which may use float32 and find only the wanted axes."""
    (n_rows, n_columns), rates = array.shape[-2:], backend.rates()
    together = costs.stack_seconds((n_rows, n_columns), rates)
    overhead = costs.FIT_LATENCIES * rates.latency
    if together < overhead:
        return False
    alone = expected_seconds(Description(n_rows, n_columns, precision_of(array)), options, rates)
    return overhead + alone < together


def _fit_each(
    backend: Backend, array: Array, weights: Host | None, options: Options
) -> dict[str, Any]:
    options = replace(options, device=device_to_resume(options.device, backend.name))

    def fit_one(span: slice, block: Array) -> dict[str, Any]:
        own = None if weights is None else weights[span]
        source = open_matrix(block[0, ...])
        try:
            with fitting(source, None if own is None else own[0], options, warn=False) as (fit, _):
                return fit.attributes
        except ValueError:
            checks.refuse_non_finite_stack(block, span.start, tuple(array.shape[:-2]), own)
            raise

    fits = list(map_parts(backend, array, options, fit_one, at_once=1))
    attributes = {name: value for name, value in fits[0].items() if name not in _OF_ONE_FIT}
    for name in [name for name, value in attributes.items() if hasattr(value, "shape")]:
        attributes[name] = backend.asarray(np.stack([fit[name] for fit in fits]))
    return attributes


def _fit_together(
    backend: Backend, array: Array, weights: Host | None, options: Options
) -> dict[str, Any]:
    xp, count, n_rows = backend.xp, options.count or 0, array.shape[-2]
    host_divisor, directions = _divisors(weights, tuple(array.shape), options)
    found, precision = solve_stack(backend, array, weights, options), precision_of(array)
    divisor = backend.asarray(host_divisor[:, None])
    kept_values = found.values[:, :count]
    left = xp.sum(found.values[:, count:], axis=1) / divisor[:, 0]
    model = Model(
        mean=found.mean,
        scale=found.scale if options.standardize else None,
        axes=found.axes,
        variances=kept_values / divisor,
        noise=left / backend.asarray(np.where(directions > 0, directions, np.inf)),
        whiten=False,
        n_rows=n_rows if weights is None else int(np.count_nonzero(weights, axis=1).min()),
        precision=precision,
    )
    null = rank.is_null_residual(
        xp,
        model.axes,
        model.variances,
        left,
        found.squares / divisor,
        model.rounding(xp),
        EPS["float64"],
    )
    model = model._replace(noise=xp.where(null, xp.zeros_like(left), model.noise))
    largest = backend.to_host(kept_values[:, 0])
    stored = accuracy.storage_precision(largest, host_divisor, precision)
    return public_attributes(
        backend, model, kept_values, xp.sum(found.values, axis=1, keepdims=True), stored
    )


def _divisors(weights: Host | None, shape: tuple[int, ...], options: Options) -> tuple[Host, Host]:
    """Return what turns sums of squares into variances, and the directions that the noise has."""
    *leading, n_rows, n_columns = shape
    _, effective, divisor = stacks.weight_totals(weights, n_rows, options.ddof)
    for index in np.flatnonzero(divisor <= 0)[:1]:
        name = checks.matrix_name(int(index), tuple(leading))
        raise moments.too_little_weight(effective[index], options.ddof, f" of {name}")
    n_live = n_rows if weights is None else np.count_nonzero(weights, axis=1)
    return divisor, moments.noise_directions(n_live, effective, n_columns, options.count or 0)
