"""Turns a function that takes a list of jobs' arguments into a task that Celery calls once for each job.

So retries, signals, handlers and eager calls work for each job as for any other. In a worker, the first job's
call runs the function for its whole batch, and the later ones only collect their results.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from math import isfinite
from typing import Any, get_args

from celery.exceptions import Retry, SoftTimeLimitExceeded

from jobmesh.errors import BadInput, Invalid, Snooze
from jobmesh.job import running
from jobmesh.runtime.signatures import get_signature, resolve_type_hint

MAX_BATCH_SIZE = 1000
DEFAULT_BATCH_SECONDS = 1.0

Reader = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""Makes one item of the function's list from a job's positional and named arguments."""


def batching_of(options: Callable[[str], Any]) -> tuple[int, float] | tuple[None, None]:
    """Return a task's `batch_size` and `batch_seconds`, given a way to look them up. Raises `Invalid`."""
    size, seconds = options("batch_size"), options("batch_seconds")
    if size is None:
        if seconds is not None:
            raise Invalid({"batch_seconds": "needs a batch_size"})
        return None, None
    if type(size) is not int or not 1 <= size <= MAX_BATCH_SIZE:
        raise Invalid({"batch_size": f"should be a whole number from 1 to {MAX_BATCH_SIZE:,}"})
    seconds = DEFAULT_BATCH_SECONDS if seconds is None else seconds
    if not (isinstance(seconds, int | float) and isfinite(seconds) and seconds >= 0):
        raise Invalid({"batch_seconds": "should be a number of seconds, and not negative"})
    return size, seconds


def batching_of_task(task: Any) -> tuple[int, float] | tuple[None, None]:
    """Return the size and the wait of a task's batches, if it takes its jobs in batches."""
    return getattr(task.run, "batching", (None, None))


def item_schema(task: Any, generator: Any = None) -> dict[str, Any]:
    """Return the JSON Schema of a batched task's items, if its hint names their fields. Else it is empty."""
    adapter = task.run.item_adapter() if hasattr(task.run, "item_adapter") else None
    options = {"schema_generator": generator} if generator else {}
    schema = adapter.json_schema(**options) if adapter else {}
    return {"additionalProperties": True, "x-positional": []} | schema if "properties" in schema else {}


def for_each_job(fun: Any, options: Mapping[str, Any]) -> Any:
    """Return the function that runs one job of a batched task, or `fun` itself if the task is not batched."""
    batching = batching_of(options.get)
    if batching[0] is None:
        return fun
    if options.get("durable"):
        raise Invalid(
            {"batch_size": "can't go with durable=True, since a durable task's steps are one job's"}
        )
    return _wrap_batch_function(fun, batching, int(bool(options.get("bind"))))


@cache  # Celery may build a task twice, and warns if the second callable is another object.
def _wrap_batch_function(fun: Any, batching: tuple[int, float], bound: int) -> Any:
    adapter = cache(partial(_item_adapter, fun, bound))
    read = _reader(fun.__name__, adapter)

    def run(*positional: Any, **args: Any) -> Any:
        with _Turn.begin(read, positional[bound:], args) as turn:
            while items := turn.next_call():
                with turn.splitting_on_error():
                    turn.record(fun(*positional[:bound], items))
            return turn.result()

    async def run_async(*positional: Any, **args: Any) -> Any:
        with _Turn.begin(read, positional[bound:], args) as turn:
            while items := turn.next_call():
                with turn.splitting_on_error():
                    turn.record(await fun(*positional[:bound], items))
            return turn.result()

    wrapper: Any = run_async if inspect.iscoroutinefunction(fun) else run
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):  # But not the signature.
        setattr(wrapper, name, getattr(fun, name))
    wrapper.batching, wrapper.item_adapter = batching, adapter
    wrapper.check_call = lambda *positional, **args: read(positional, args)
    return wrapper


def _item_adapter(fun: Any, bound: int) -> Any:
    """Return what converts one item to the type that the list's hint names. None without a usable hint."""
    from pydantic import TypeAdapter

    with suppress(Exception):
        parameter = list(get_signature(fun).parameters.values())[bound]
        (item,) = get_args(resolve_type_hint(fun, parameter))
        adapter = TypeAdapter(item)
        adapter.json_schema()
        return adapter
    return None


def _reader(name: str, adapter: Callable[[], Any]) -> Reader:
    """An item is the job's named arguments, or its one positional argument."""

    def read(positional: Sequence[Any], args: Mapping[str, Any]) -> Any:
        from pydantic import ValidationError

        if len(positional) + bool(args) > 1:
            raise TypeError(f"{name} is batched: give it named arguments, or one positional argument")
        item = positional[0] if positional else dict(args)
        try:
            return adapter().validate_python(item) if adapter() else item
        except ValidationError as error:
            errors = {".".join(map(str, one["loc"])): one["msg"] for one in error.errors()}
            raise Invalid(errors) from None

    return read


@contextmanager
def _marked_as_batch() -> Iterator[None]:
    """Keep the function from emitting, since one job's output could then show another's data."""
    if (job := running.get()) is None or job.in_batch:
        yield
        return
    job.in_batch = True
    try:
        yield
    finally:
        job.in_batch = False


class _Turn:
    """Finds one job's result, by calling the function for as many of its batch's jobs as will go together."""

    def __init__(self, readers: Mapping[str, Callable[[], Any]], *, sensitive: bool = False) -> None:
        self.job = ""
        self.interrupted = False
        self._readers = readers
        self._sensitive = sensitive
        self._results: dict[str, Any] = {}
        self._groups = deque([list(readers)])

    @classmethod
    @contextmanager
    def begin(cls, read: Reader, positional: Sequence[Any], args: Mapping[str, Any]) -> Iterator[_Turn]:
        """Take the running job's turn in its batch. Any other call is a batch of one."""
        job = running.get()
        if job:
            from jobmesh.celery.worker.request import arguments_of
            from jobmesh.runtime.batches import current_batch

        if not (job and (batch := current_batch.get())):
            yield cls({"": lambda: read(positional, args)})
            return
        batch.state = batch.state or cls(
            {one.id: lambda one=one: read(*arguments_of(one)) for one in batch.jobs},
            sensitive=any(one.sensitive for one in batch.jobs),
        )
        batch.state.job, batch.later_results = job.id, batch.state.later_results
        current_batch.set(None)  # The function may call a batched task itself.
        try:
            yield batch.state
        finally:
            batch.interrupted = batch.state.interrupted
            current_batch.set(batch)

    def next_call(self) -> list[Any]:
        """Return the items to call the function with, or nothing once the job has its result."""
        while self.job not in self._results:
            while self.job not in self._groups[0]:
                self._groups.popleft()
            # Jobs before this one may have ended without reaching the function.
            group = self._groups[0][self._groups[0].index(self.job) :]
            items = {}
            for job in group:  # Read anew for each call, since the function may change its items.
                try:
                    items[job] = self._readers[job]()
                except (Invalid, TypeError) as error:
                    self._results[job] = BadInput(str(error))
            self._groups[0] = list(items)
            if self.job in items:
                if self._sensitive and (caller := running.get()):
                    caller.sensitive = True
                return list(items.values())
        return []

    def record(self, results: Any) -> None:
        """Keep what the function returned. None stands for a None for each job."""
        group = self._groups[0]
        results = [None] * len(group) if results is None else results
        if not isinstance(results, list | tuple) or len(results) != len(group):
            got = f"{len(results)} results" if isinstance(results, list | tuple) else type(results).__name__
            problem = f"a batched task returns a list with a result for each job: got {got} for {len(group)}"
            results = [TypeError(problem) for _ in group]
        self._results.update(zip(group, results, strict=True))

    @contextmanager
    def splitting_on_error(self) -> Iterator[None]:
        """Halve the group if its call raises, so that an error fails only a job that was alone in it."""
        group, job = self._groups[0], running.get()
        try:
            with _marked_as_batch():
                yield
            if len(group) > 1 and job and job.planned_retries:
                # `self.retry(throw=False)` would otherwise retry the group's first job, whichever it was for.
                for job_id in group:
                    del self._results[job_id]
                raise Retry
        except Snooze as snooze:
            self.record([snooze] * len(group))
        except (Exception, SystemExit) as error:
            if isinstance(error, SoftTimeLimitExceeded) and len(self._readers) > 1:
                self.interrupted = True  # No time is left for more calls.
                raise
            if len(group) == 1:
                raise
            if job:
                job.planned_retries.clear()
            half = len(group) // 2
            self._groups[0] = group[half:]
            self._groups.appendleft(group[:half])
        except BaseException:
            self.interrupted = True
            raise

    def later_results(self) -> str:
        """Return, as text, the results that no job has taken yet."""
        return repr(self._results)

    def result(self) -> Any:
        """Return the job's result, or raise it if it is an exception."""
        result = self._results.pop(self.job)
        if isinstance(result, BaseException):
            raise result
        return result
