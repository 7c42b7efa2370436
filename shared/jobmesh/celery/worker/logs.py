"""A worker's logging, in its main process and in each child. Celery's signals let a team take it over."""

import logging
import os
from contextlib import suppress
from typing import override

import structlog
from celery import signals
from celery.utils.log import mlevel

from jobmesh.celery.app import Jobmesh
from jobmesh.job import running
from jobmesh.telemetry.logs import configure_logs

# Celery's own way to hand `--loglevel` down to its children.
LEVEL_VARIABLE = "CELERY_LOG_LEVEL"


class JobLogHandler(logging.Handler):
    """Keeps a task's lines in the ledger when Jobmesh's own handler, which does that too, is not in use."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        """Report the line to the running job."""
        job = running.get()
        if job and not job.sensitive:
            with suppress(TypeError, ValueError):  # The team's handler reports a line that doesn't format.
                job.report("log", (record.created, record.levelname.lower(), record.getMessage()))


def configure_worker_logs(
    app: Jobmesh, loglevel: int | str | None = None, logfile: str | None = None
) -> None:
    """Set up JSON logs, and send the signals with which a team can change or replace them."""
    if loglevel is not None:
        os.environ[LEVEL_VARIABLE] = str(mlevel(loglevel))
    if logfile:  # Children inherit it.
        os.dup2(os.open(logfile, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644), 2)
    level = int(os.environ.get(LEVEL_VARIABLE) or mlevel(app.settings.log_level))
    root = logging.getLogger()
    theirs, root.handlers = root.handlers, []
    their_level = root.level
    their_structlog = structlog.get_config() if structlog.is_configured() else None
    configure_logs(f"worker:{app.owner_name}", logging.getLevelName(level))
    if their_structlog:
        structlog.configure(**their_structlog)
    logging.getLogger("celery.worker").setLevel(max(level, logging.WARNING))

    (ours,) = root.handlers
    facts = {"sender": None, "loglevel": level, "logfile": logfile, "colorize": False}
    if signals.setup_logging.receivers:
        root.handlers = theirs
        root.setLevel(their_level)
        for _, answer in signals.setup_logging.send(format=app.conf.worker_log_format, **facts):
            if isinstance(answer, Exception):
                raise answer
        root.addHandler(JobLogHandler())
        return
    if theirs and not app.conf.worker_hijack_root_logger:
        root.handlers = theirs
    formatter, loggers = ours.formatter, [root]
    signals.after_setup_logger.send(logger=root, format=app.conf.worker_log_format, **facts)
    if signals.after_setup_task_logger.receivers:  # They expect a logger with a handler of its own.
        tasks = logging.getLogger("celery.task")
        tasks.handlers, tasks.propagate = [logging.StreamHandler()], False
        tasks.handlers[0].setFormatter(formatter)
        signals.after_setup_task_logger.send(logger=tasks, format=app.conf.worker_task_log_format, **facts)
        loggers.append(tasks)
    for logger in loggers:
        if not any(handler.formatter is formatter for handler in logger.handlers):
            logger.addHandler(JobLogHandler())
