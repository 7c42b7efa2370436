"""Gives a pool's spawned children the signal receivers that Celery's forked children inherit.

A boot step, or a receiver of a signal such as `worker_init`, may connect receivers of the task signals. The
main process records which ones do, and each child calls those again. The others are not repeated, since they
may do what must happen only once in a worker.
"""

import inspect
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any
from weakref import ReferenceType

import structlog
from celery import signals
from celery.bootsteps import Step
from celery.concurrency.prefork import TaskPool
from celery.utils.imports import symbol_by_name
from celery.worker.components import Pool

from jobmesh.celery import internals, notices

log = structlog.get_logger()

# The signals that a child sends.
_CHILD_SIGNALS: tuple[Any, ...] = (
    *(signals.task_prerun, signals.task_postrun, signals.task_success, signals.task_retry),
    *(signals.task_failure, signals.task_internal_error),
    *(signals.before_task_publish, signals.after_task_publish, signals.task_sent),
    *(signals.worker_process_init, signals.worker_process_shutdown),
)

# The methods that a blueprint calls on a step, in order.
_STEP_METHODS = ("__init__", "include", "start")

_GUARD_HINT = "Guard what must run only once with `if not getattr(worker, 'is_child', False)`"

# Keeps the children's step objects alive, since signals hold weak references to their methods.
_step_instances: list[Any] = []


@dataclass
class SetupCalls:
    """The boot steps and init receivers that connected a receiver in the main process. It is pickled."""

    last_method_by_step: dict[str, str] = field(default_factory=dict)
    """By the step's name: the last of `_STEP_METHODS` that connected one."""
    receivers: set[tuple[str, str]] = field(default_factory=set)
    """The name of each init receiver's signal, and the receiver's own."""
    options: dict[str, Any] = field(default_factory=dict)
    """The worker's options, which its steps get as keyword arguments."""

    def start_recording(self) -> None:
        """Record the callers of `connect` on the signals that a child sends."""
        for signal in _CHILD_SIGNALS:
            signal.connect = partial(self._record_and_connect, signal)

    def stop_recording(self) -> None:
        """Stop recording. Call it when the pool starts, which is when Celery forks."""
        for signal in _CHILD_SIGNALS:
            vars(signal).pop("connect", None)

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Keep the `options` that can be sent to a child."""
        for name, value in options.items():
            with suppress(Exception):
                if not callable(value):
                    self.options[name] = pickle.loads(pickle.dumps(value))

    def _record_and_connect(self, signal: Any, /, *args: Any, **kwargs: Any) -> Any:
        for frame in _iterate_frames():
            if call := internals.get_receiver_call(frame):
                self.receivers.add((call[0].name, _get_receiver_name(call[1])))
            elif frame.f_code.co_name in _STEP_METHODS and frame.f_code.co_argcount:
                step = frame.f_locals.get(frame.f_code.co_varnames[0])
                if isinstance(step, Step) and not _is_built_in(type(step)):
                    self.last_method_by_step[str(step.name)] = frame.f_code.co_name
        return type(signal).connect(signal, *args, **kwargs)

    def repeat(self, worker: Any) -> None:
        """Make the recorded calls in a child, in the main process's order."""
        for signal, arguments in list_init_signals(worker):
            for receiver in internals.receivers_for(signal, arguments["sender"]):
                name = _get_receiver_name(receiver)
                if (signal.name, name) in self.receivers and not _is_built_in(receiver):
                    _call_and_log_error(name, partial(receiver, signal=signal, **arguments))
        steps = _collect_steps([*worker.app.steps["worker"], *worker.app.steps["consumer"]])
        for name, last_method in self.last_method_by_step.items():
            _call_and_log_error(name, partial(_run_step, steps.get(name), last_method, worker))


def start_pool_late(steps: list[Any]) -> None:
    """Sort a worker's `steps` so that all that don't require the pool start before it.

    Celery leaves that order to chance, and the children get only the receivers that are connected by then.
    """
    steps.sort(key=lambda step: step.last or Pool.name in _collect_steps([step]))


def warn_about_other_receivers(setup_calls: SetupCalls) -> None:
    """Warn of the init receivers that children don't repeat, whose effects forked children would inherit."""
    for name in ("celeryd_init", "celeryd_after_setup", "worker_init", "user_preload_options"):
        for _, reference in getattr(signals, name).receivers:
            receiver: Any = reference() if isinstance(reference, ReferenceType) else reference
            if not receiver or _is_built_in(receiver):
                continue
            if (name, _get_receiver_name(receiver)) not in setup_calls.receivers:
                notices.warn_once(
                    f"The {name} receiver {_get_receiver_name(receiver)}",
                    "sets up the main process only, since children are spawned: "
                    "connect what tasks need to worker_process_init",
                )


def create_worker_stub(app: Any, hostname: str, options: Mapping[str, Any]) -> SimpleNamespace:
    """Return the object that stands for the worker, or its consumer, in a child."""
    return SimpleNamespace(
        app=app, hostname=hostname, options=dict(options), pool_cls=TaskPool, steps=[], is_child=True
    )


def list_init_signals(worker: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Return the signals that a worker sends before it starts its pool, each with its arguments."""
    arguments = {"sender": worker.hostname, "instance": worker, "conf": worker.app.conf}
    return [
        (signals.celeryd_init, arguments | {"options": worker.options}),
        (signals.worker_init, {"sender": worker}),
        (signals.celeryd_after_setup, arguments),
    ]


def _get_receiver_name(receiver: Any) -> str:
    """Return a name for `receiver` that is the same in every process."""
    function = getattr(receiver, "func", receiver)  # A partial's.
    return f"{function.__module__}.{getattr(function, '__qualname__', type(function).__qualname__)}"


def _iterate_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _is_built_in(definition: Any) -> bool:
    return str(definition.__module__).startswith(("celery.", "jobmesh."))


def _collect_steps(steps: Iterable[Any]) -> dict[str, Any]:
    """Return the classes of `steps` and of the steps that they require, by name."""
    classes: dict[str, Any] = {}
    for step in map(symbol_by_name, steps):
        classes |= {step.name: step} | _collect_steps(step.requires)
    return classes


def _run_step(step_class: Any, last_method: str, worker: Any) -> None:
    if step_class is None:
        raise LookupError("the step is not in app.steps once the app has been imported")
    step = step_class(worker, **worker.options)
    _step_instances.append(step)
    for method in _STEP_METHODS[1 : _STEP_METHODS.index(last_method) + 1]:
        getattr(step, method)(worker)


def _call_and_log_error(name: str, call: Callable[[], Any]) -> None:
    """An error does not stop the child: it may come from what works only once, such as binding a port."""
    threads_before = set(threading.enumerate())
    try:
        call()
    except Exception:
        message = "setup code raised in a child process, which may lack its signal receivers"
        log.exception(f"{message}. {_GUARD_HINT}", setup=name)
    if thread_names := [thread.name for thread in threading.enumerate() if thread not in threads_before]:
        message = "setup code started threads in a child process too"
        log.warning(f"{message}. {_GUARD_HINT}", setup=name, threads=thread_names)
