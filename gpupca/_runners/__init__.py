"""Runners: each owns all the state of one call, and makes its passes over a source."""

from typing import Any

from .._arrays.types import Host
from .._backends.choice import Job, choose_backend
from .._sources.dask import DaskSource
from .._sources.source import Source
from .dask import DaskRunner
from .local import Runner


def open_runner(
    source: Source,
    weights: Host | None,
    device: Any,
    progress: bool | str,
    *,
    job: Job | None = None,
    warn: bool = True,
    applying: bool = False,
) -> Runner:
    """Choose where a call runs, and return its runner. The keywords are `choose_backend`'s."""
    if isinstance(source, DaskSource):
        return DaskRunner(source, weights, device, progress, warn=warn)
    backend = choose_backend(device, source.example, job=job, warn=warn, applying=applying)
    return Runner(source, backend, weights, progress)
