"""Adds `async def` tasks, and calls that can be awaited, to Celery's tasks."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from functools import cache, partial, wraps
from typing import Any

from celery import current_task

from jobmesh.celery.django_support import with_own_connections
from jobmesh.celery.options import check_call
from jobmesh.celery.producer.gateway import borrowed
from jobmesh.job import durable_attempt


class TaskMixin:
    """The methods that every Jobmesh task has in addition to those of its base class."""

    def apply(self, *args: Any, **options: Any) -> Any:
        """Run the task eagerly, and refuse the options that a real call would."""
        check_call(options)
        return super().apply(*args, **options)  # type: ignore[misc]

    async def adelay(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `delay` without blocking the event loop."""
        return await submit_in_thread(self.apply_async, args, kwargs)

    async def aapply_async(self: Any, *args: Any, **options: Any) -> Any:
        """Call `apply_async` without blocking the event loop."""
        return await submit_in_thread(self.apply_async, *args, **options)


@cache
def awaitable_base(base: Any) -> Any:
    """Return the task base class with `TaskMixin` added."""
    return base if issubclass(base, TaskMixin) else type(base.__name__, (TaskMixin, base), {})


async def run_in_thread[T](call: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Await any blocking call, such as a canvas's `apply_async` or a result's `get`."""
    work = asyncio.ensure_future(asyncio.to_thread(partial(call, *args, **kwargs)))
    try:
        return await asyncio.shield(work)
    finally:
        if (
            borrowed.get() and not work.done()
        ):  # The caller's rollback must wait until its connection is back.
            await asyncio.wait([work])


async def submit_in_thread[T](call: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Await a call that submits jobs. A durable task's go one at a time, to keep their order."""
    attempt = durable_attempt.get()
    async with attempt.ordering_call() if attempt else nullcontext():
        return await run_in_thread(call, *args, **kwargs)


@cache
def blocking(fun: Any) -> Any:
    """Wrap an `async def` in a plain function that Celery's tracer can run."""
    if not inspect.iscoroutinefunction(fun):
        return fun

    @wraps(fun)
    def run(*args: Any, **kwargs: Any) -> Any:
        from jobmesh.runtime import event_loop  # A process that only submits jobs never needs it.

        coroutine, loop = fun(*args, **kwargs), _running_loop()
        task: Any = current_task
        if loop and (not task or task.request.called_directly or not task.request.is_eager):
            return coroutine  # `await task(...)`
        if loop and event_loop.is_shared(loop):  # An eager call, during which that loop can run nothing.
            with ThreadPoolExecutor(1) as aside:
                return aside.submit(copy_context().run, asyncio.run, coroutine).result()
        return event_loop.run(with_own_connections(coroutine))

    run.coroutine_function = fun  # type: ignore[attr-defined]
    return run


def is_async(task: Any) -> bool:
    """Return whether a task's function is an `async def`."""
    return hasattr(task.run, "coroutine_function")


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
