"""Stores and reads the pieces that tasks emit. Storing takes the attempt's token, and is safe to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jobmesh.ledger.connection import Connection, json_text
from jobmesh.ledger.notifications import EMITTED

MAX_PIECE_BYTES = 256 * 2**10
MAX_OUTPUT_BYTES = 32 * 2**20
# A row costs about this much however short its piece is.
MIN_COUNTED_BYTES = 64

TOO_LARGE = f"the job's output would pass its limit of {MAX_OUTPUT_BYTES // 2**20} MiB: save it as a file"
NOT_HELD = "the token holds no job"

WHOLE_TASK = ""

PAGE_ROWS = 500
PAGE_BYTES = 32 * 2**10

_TAILS = """
    SELECT j.token, j.attempt, j.sensitive, coalesce(last.position, 0),
           CASE WHEN last.attempt = j.attempt THEN last.number ELSE 0 END,
           coalesce(last.replayable, 0), coalesce(last.total_bytes, 0),
           (SELECT coalesce(json_object_agg(run, (
                SELECT max(position) FROM jobmesh.output WHERE job = j.id AND begins = run)), '{}')
            FROM unnest(given.runs) AS run)
    FROM json_to_recordset(%s) AS given (job text, token bigint, runs text[])
    JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[given.job]) AND j.token = given.token
    LEFT JOIN LATERAL (
        SELECT * FROM jobmesh.output WHERE job = j.id ORDER BY position DESC LIMIT 1) last ON true
"""

# The lock keeps the attempt from ending before this commits. Two copies of one write make the same rows.
# A job that starts over keeps only its previous run, so retries don't add up.
_INSERT = f"""
    WITH held AS MATERIALIZED (
        SELECT j.id, j.token FROM json_to_recordset(%s) AS given (job text, token bigint)
        JOIN jobmesh.jobs j ON j.id = ANY (ARRAY[given.job]) AND j.token = given.token FOR SHARE OF j
    ), added AS (
        INSERT INTO jobmesh.output
        SELECT * FROM json_populate_recordset(NULL::jobmesh.output, %s) WHERE job IN (SELECT id FROM held)
        ON CONFLICT DO NOTHING RETURNING job, begins, since
    ), dropped AS (
        DELETE FROM jobmesh.output old USING added
        WHERE added.begins = '' AND old.job = ANY (ARRAY[added.job]) AND old.position < added.since
    )
    SELECT token, (SELECT pg_notify('{EMITTED}', '')) FROM held
"""

_PAGE = f"""
    SELECT position, data, attempt, begins, since FROM (
        SELECT *, sum(octet_length(data)) OVER (ORDER BY position) - octet_length(data) AS bytes_before
        FROM (SELECT * FROM jobmesh.output WHERE job = %s AND position > %s::bigint
              ORDER BY position LIMIT {PAGE_ROWS}) AS next
    ) AS measured WHERE bytes_before < {PAGE_BYTES} ORDER BY position
"""

# The column `replayable` is a running count, so it grows at each such piece.
_LOAD_REPLAYABLE = """
    SELECT data, is_forgotten FROM (
        SELECT *, replayable > lag(replayable, 1, 0) OVER (ORDER BY position) AS is_replayable
        FROM jobmesh.output WHERE job = %s) AS piece
    WHERE is_replayable
"""

_FORGET_REPLAYABLE = """
    UPDATE jobmesh.output SET is_forgotten = true
    WHERE job = %s AND replayable > %s AND attempt <= coalesce(%s, attempt)
"""

# It goes a minute after the job's arguments, so that a reader has time for the last pieces.
ERASE_SENSITIVE = """
    DELETE FROM jobmesh.output WHERE job = ANY (ARRAY(
        SELECT o.job FROM jobmesh.output o WHERE o.sensitive AND (
            SELECT args IS NULL AND finished_at < now() - interval '1 minute'
            FROM jobmesh.jobs WHERE id = o.job)
        LIMIT %s))
"""


class NewPiece(NamedTuple):
    """A piece to store."""

    data: str
    """JSON text, on one line."""
    begins: str | None = None
    """On the first piece of a run: `WHOLE_TASK`, or a step's `name#occurrence`."""
    is_replayable: bool = False
    """It comes from outside a durable task's steps, so every resumption emits it again."""


@dataclass(slots=True)
class Addition:
    """The next pieces of one attempt."""

    job: str
    token: int
    offset: int
    """How many pieces the attempt had emitted before these."""
    pieces: list[NewPiece] = field(default_factory=list)


class StoredPiece(NamedTuple):
    """A piece as a reader gets it."""

    id: int
    data: str
    attempt: int
    begins: str | None
    since: int | None
    """Set if its run repeats an earlier one: the id at which that began."""


@dataclass(slots=True)
class _Tail:
    """How a job's stored output ends."""

    attempt: int
    sensitive: bool
    position: int
    number: int
    replayable: int
    total_bytes: int
    runs: dict[str, int | None]


def counted_bytes(data: str) -> int:
    """Return how much a piece counts against `MAX_OUTPUT_BYTES`."""
    return max(len(data.encode()), MIN_COUNTED_BYTES)


def append(conn: Connection, additions: Sequence[Addition]) -> dict[int, str]:
    """Store pieces of many jobs in one commit. Returns the reason for each token that was refused some."""
    given = [
        {"job": one.job, "token": one.token, "runs": [p.begins for p in one.pieces if p.begins is not None]}
        for one in sorted(additions, key=lambda one: one.job)
    ]
    attempts = json_text(given)
    tails = {token: _Tail(*rest) for token, *rest in conn.execute(_TAILS, [attempts])}
    rows: list[dict[str, object]] = []
    refused = {}
    for one in additions:
        if one.token in tails and (reason := _add_rows(one, tails[one.token], rows)):
            refused[one.token] = reason
    held = {token for token, _ in conn.execute(_INSERT, [attempts, json_text(rows)])} if rows else set(tails)
    return refused | {one.token: NOT_HELD for one in additions if one.token not in held}


def _add_rows(addition: Addition, tail: _Tail, rows: list[dict[str, object]]) -> str | None:
    """Make a row of each piece that is not stored yet. Returns why it stopped, if it did."""
    if addition.offset > tail.number:
        return f"the offset is {addition.offset}, but the attempt has only {tail.number} pieces"
    for number, piece in enumerate(addition.pieces, addition.offset + 1):
        if number <= tail.number:
            continue
        before = 0 if piece.begins == WHOLE_TASK else tail.total_bytes
        if (total := before + counted_bytes(piece.data)) > MAX_OUTPUT_BYTES:
            return TOO_LARGE
        tail.position += 1
        since = None
        if piece.begins is not None:
            since, tail.runs[piece.begins] = tail.runs.get(piece.begins), tail.position
        tail.replayable += piece.is_replayable
        rows.append(
            {
                "job": addition.job,
                "position": tail.position,
                "attempt": tail.attempt,
                "number": number,
                "replayable": tail.replayable,
                "total_bytes": total,
                "since": since,
                "sensitive": tail.sensitive and not tail.number,
                "begins": piece.begins,
                "data": piece.data,
            }
        )
        tail.number, tail.total_bytes = number, total
    return None


def load_replayable(conn: Connection, job_id: str) -> list[tuple[str, bool | None]]:
    """Return each piece that a durable task has emitted outside its steps, and whether it is forgotten."""
    return conn.execute(_LOAD_REPLAYABLE, [job_id]).fetchall()


def forget_replayable(conn: Connection, job_id: str, kept_count: int, attempt: int | None = None) -> None:
    """Let a durable task emit again what followed its first `kept_count` such pieces, up to `attempt`."""
    conn.execute(_FORGET_REPLAYABLE, [job_id, kept_count, attempt])


def page(conn: Connection, job_id: str, after: int) -> list[StoredPiece]:
    """Return the pieces that follow the id `after`: at least one if there is any, and more while they fit."""
    return list(map(StoredPiece._make, conn.execute(_PAGE, [job_id, after]).fetchall()))
