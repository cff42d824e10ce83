"""Gradient boosting: each worker keeps a stretch of the rows, and all sum their histograms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.data.row_numbers import counting_rows_from
from gpuml.data.streaming.chunks import joined
from gpuml.data.streaming.sources import BatchSource
from gpuml.distributed.cluster import Placement, for_workers, shipped, threads_by_worker
from gpuml.distributed.collective import WorkerLostError, Workers, run_together
from gpuml.distributed.parts import Parts
from gpuml.distributed.source import DaskSource, Part
from gpuml.models._base import fitted_state
from gpuml.models.ensemble.gradient_boosting.base import GradientBoosting
from gpuml.models.ensemble.gradient_boosting.training import Training
from gpuml.models.ensemble.gradient_boosting.validation import GivenRows, validation_errors

_MOST_LOSSES = 3


@dataclass(frozen=True)
class _Job:
    model: GradientBoosting
    placement: Placement
    given: GivenRows | None
    """Without its rows."""


def fit_gradient_boosting(
    model: GradientBoosting, source: DaskSource, validation: DaskSource | None
) -> None:
    if model.scoring != "loss" and model.early_stopping is not False:
        raise ValueError("A distributed fit stops early only by scoring='loss'.")
    client = source.client
    with model._fitting(source) as backend:
        model._chunked(backend, model._start(backend, source, None, None))  # It checks the values.
        given = None
        if validation:
            with validation_errors():
                given = GivenRows.of(model._chunked(backend, validation))._replace(rows=None)
        job = shipped(client, _Job(for_workers(model), source.placement, given))
        for _ in range(_MOST_LOSSES + 1):
            threads = threads_by_worker(client)
            stretches = dict(_stretches(source.parts, threads))
            threads = {worker: threads[worker] for worker in stretches}
            watched = dict(_stretches(validation.parts, threads)) if validation else {}
            shares = {at: (job, parts, watched.get(at, [])) for at, parts in stretches.items()}
            try:
                with model._progress() as advance:
                    model.__dict__.update(run_together(client, _fit_share, shares, advance)[0])
            except WorkerLostError:
                continue  # The model does not depend on the shares.
            return
    raise RuntimeError(
        f"{_MOST_LOSSES + 1} workers died during the fit. Their logs say why; most often they ran "
        "out of memory."
    )


def _stretches(parts: Parts, threads: dict[str, int]) -> Iterator[tuple[str, list[Any]]]:
    """Consecutive parts for each worker that gets any, in proportion to its threads."""
    middles = np.add(parts.bounds[:-1], parts.bounds[1:]) / 2 / parts.bounds[-1]
    owners = np.searchsorted(np.cumsum([*threads.values()]) / sum(threads.values()), middles)
    for at, worker in enumerate(threads):
        if own := [parts.futures[index] for index in np.flatnonzero(owners == at)]:
            yield worker, own


def _fit_share(
    workers: Workers, job: _Job, parts: list[Part], watched: list[Part]
) -> dict[str, Any] | None:
    state = {**vars(job.model), fitted_state.CACHE: {}, fitted_state.IS_DRAFT: True}
    model: Any = fitted_state.with_state(job.model, state)
    _, y, weights, starts = zip(*(part.batch for part in parts), strict=True)
    with job.placement.on_worker(is_alone=True) as backend:
        table, given = model._blocks(backend, _tables_of(parts)), job.given
        if given and watched:
            rows = model._chunked(backend, _tables_of(watched))
            given = given._replace(rows=rows, first_row=watched[0].batch.start)
        with counting_rows_from(starts[0]):
            training = Training(model, table, (joined(y), joined(weights)), given, workers)
        del table  # The training frees its encoding once it has binned it.
        training.run(workers.advance)
    names = fitted_state.fitted_names(type(model)) & state.keys()
    return None if workers.rank else {name: state[name] for name in names}


def _tables_of(parts: list[Part]) -> BatchSource:
    return BatchSource(lambda: ((part.batch.table, None, None) for part in parts))
