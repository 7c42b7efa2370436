"""Puts several jobs in one message while a queue's jobs are short, so that they share the broker's cost."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice

from jobmesh.ledger.dispatch.admission import Dispatch
from jobmesh.ledger.dispatch.snapshots import Workers

# A bundle is about this much work for one worker.
BUNDLE_SECONDS = 0.04
MAX_BUNDLE_JOBS = 200


def bundle_size(claims_per_second: float, workers: Sequence[Workers]) -> int:
    """Return the most jobs to put in one message, for a queue with this rate and these workers."""
    if not workers or not all(group.read_bundles for group in workers):
        return 1
    per_worker = claims_per_second / sum(group.replicas for group in workers)
    return max(1, min(MAX_BUNDLE_JOBS, int(per_worker * BUNDLE_SECONDS)))


def bundled(dispatches: Iterable[Dispatch], sizes: Mapping[str, int]) -> Iterator[tuple[Dispatch, ...]]:
    """Divide jobs into messages, and keep their order. One that must run alone also travels alone."""
    for (queue, alone), jobs in groupby(dispatches, lambda one: (one.queue, one.alone)):
        while message := tuple(islice(jobs, 1 if alone else sizes.get(queue, 1))):
            yield message
