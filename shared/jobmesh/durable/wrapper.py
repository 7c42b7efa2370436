"""Wraps a durable task's function: loads its steps, and runs it again after a dry run."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

from pydantic import BaseModel

from jobmesh.durable.dry_run import DryRunEnded
from jobmesh.durable.execution import DurableAttempt, current
from jobmesh.durable.journal import Journal
from jobmesh.durable.ledger_store import LedgerStore
from jobmesh.durable.matching import StepKey
from jobmesh.durable.memory_store import MemoryStore, simulated
from jobmesh.durable.output_filter import StoredOutput
from jobmesh.durable.store import History, Host, Store
from jobmesh.job import running


def make_durable(function: Callable[..., Any], host: Host) -> Callable[..., Any]:
    """Wrap a task's function, so that it can use steps and waits."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not (store := _store_for_call(host)):
            return function(*args, **kwargs)
        runs = _Runs(store, host, args, kwargs)
        while True:
            journal, args, kwargs = runs.prepare_next(store.load().wait())
            with suppress(DryRunEnded), DurableAttempt(journal, host).as_current():
                return function(*args, **kwargs)

    @wraps(function)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        import greenback

        if not (store := _store_for_call(host)):
            return await function(*args, **kwargs)
        runs = _Runs(store, host, args, kwargs)
        while True:
            journal, args, kwargs = runs.prepare_next(await store.load().arrival())
            attempt = DurableAttempt(journal, host, asyncio.current_task())
            with suppress(DryRunEnded), attempt.as_current():
                try:
                    # The portal lets a step that is called without `await` yield to the event loop.
                    return await greenback.with_portal_run(function, *args, **kwargs)
                finally:
                    await attempt.finish_running_steps(sys.exception())

    wrapper = run_async if inspect.iscoroutinefunction(function) else run
    vars(wrapper)["durable_host"] = host
    return wrapper


class _Runs:
    """Holds what the runs of a task's function share within one attempt."""

    def __init__(self, store: Store, host: Host, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._store, self._host, self._args, self._kwargs = store, host, args, kwargs
        self._verified_keys: set[StepKey] = set()
        self._output: StoredOutput | None = None

    def prepare_next(self, history: History) -> tuple[Journal, tuple[Any, ...], dict[str, Any]]:
        """Return the next run's journal and arguments. A dry run may change these, so it gets copies."""
        if self._output is None:  # What this attempt has emitted may not be in the ledger yet.
            self._output = StoredOutput(history.output)
        args, kwargs = self._args, self._kwargs
        if history.steps:
            args = tuple(map(_copy_data, args))
            kwargs = {name: _copy_data(value) for name, value in kwargs.items()}
        journal = Journal(
            self._store, self._host, history.steps, self._output, [*args, kwargs], self._verified_keys
        )
        return journal, args, kwargs


def _copy_data(argument: Any) -> Any:
    """Return a deep copy of data. Any other object, such as a bound task's `self`, is returned as it is."""
    is_data = isinstance(argument, dict | list | set | tuple | BaseModel) or is_dataclass(argument)
    return deepcopy(argument) if is_data else argument


def _store_for_call(host: Host) -> Store | None:
    """Choose where a call keeps its steps. None means with the durable task that called it."""
    job = running.get()
    if job and job.type == host.name and not job.has_steps:
        job.has_steps = True
        return LedgerStore(job, host)
    call = host.eager_call()
    if current.get() and not call:
        return None
    store = simulated.get(call.id) if call else None
    store = store or MemoryStore(host, "eager" if call else "called")
    store.attempt, store.retries = store.attempt + 1, call.retries if call else 0
    return store
