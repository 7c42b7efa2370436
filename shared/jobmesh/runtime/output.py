"""Takes a task's output from `emit` to the ledger.

`emit` only encodes a piece and reports it. The claim loop's thread writes whatever is waiting, for all jobs
together, and does so before it commits outcomes. So a job's last piece is stored before the job ends.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from jobmesh.job import RunningJob, durable_attempt, running_step
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.jobs import output
from jobmesh.ledger.jobs.output import Addition, NewPiece
from jobmesh.runtime import encoding

MAX_BATCH_ROWS = 2000
MAX_BATCH_LENGTH = 2**20


class Emission(NamedTuple):
    """A piece on its way from the task to the worker's main process."""

    data: str
    run: tuple[str, int] | None
    """What emitted it, and a number for this run of it. None for a durable task's code outside its steps."""
    is_replayable: bool = False


@dataclass(slots=True)
class AttemptOutput:
    """What one attempt has emitted so far."""

    job: str
    token: int
    count: int = 0
    runs: set[tuple[str, int]] = field(default_factory=set)
    refusal: str | None = None
    """Why the ledger takes no more of it."""


def emit(job: RunningJob, data: Any) -> None:
    """Report a piece. Raises `NotStorable` if it is not JSON, or passes a limit."""
    if job.in_batch:
        raise RuntimeError("a batched task can't emit, since one call of it serves many jobs")
    text = encoding.encode(data, "a piece of output", output.MAX_PIECE_BYTES)
    if job.emitted_bytes + output.counted_bytes(text) > output.MAX_OUTPUT_BYTES:
        raise encoding.NotStorable(output.TOO_LARGE)
    if not job.has_steps:
        _report(job, Emission(text, (output.WHOLE_TASK, 0)))
    elif attempt := durable_attempt.get():
        attempt.journal.emit(text, partial(_report, job, Emission(text, None, is_replayable=True)))
    else:
        _report(job, Emission(text, running_step.get()))


def _report(job: RunningJob, emission: Emission) -> None:
    job.emitted_bytes += output.counted_bytes(emission.data)
    job.report("output", emission)


class OutputWriter:
    """Keeps a worker's pieces until the ledger has answered for them. It belongs to one thread."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[AttemptOutput, int, NewPiece]] = deque()

    def add(self, source: AttemptOutput, emission: Emission) -> None:
        """Queue an attempt's next piece."""
        data, run, is_replayable = emission
        if run is None:
            piece = NewPiece(data, is_replayable=is_replayable)
        else:
            piece = NewPiece(data, None if run in source.runs else run[0])
            source.runs.add(run)
        self.waiting.append((source, source.count, piece))
        source.count += 1

    def write(self, conn: Connection) -> None:
        """Commit every waiting piece."""
        while self.waiting:
            additions: dict[int, Addition] = {}
            sources: dict[int, AttemptOutput] = {}
            taken = length = 0
            for source, offset, piece in islice(self.waiting, MAX_BATCH_ROWS):
                taken += 1
                if source.refusal:
                    continue
                if source.token not in sources:
                    sources[source.token] = source
                    additions[source.token] = Addition(source.job, source.token, offset)
                additions[source.token].pieces.append(piece)
                if (length := length + len(piece.data)) > MAX_BATCH_LENGTH:
                    break
            for token, reason in output.append(conn, list(additions.values())).items():
                sources[token].refusal = reason
            for _ in range(taken):
                self.waiting.popleft()
