"""Holds every statement that changes a job's state, and the table of the changes that are allowed.

Each statement is named after its entry in `TRANSITIONS`, and takes from it the states that it applies to.
The modules that run them supply the locks, the transaction and what follows for the job's workflow.

To add a transition, add it to `TRANSITIONS`, write its statement with `_may`, and give it a row in
docs/reference/job-states.md and a case in test_state_table.py. A new way out of `running` needs no new
statement: it is one more target of `end_attempt`, and one more branch of `_STATE_AFTER_ATTEMPT`.

migrations/versions/0001/40_jobs.sql describes the columns. Three names need a word here: `marked_at` is when
the job was admitted, `letter_due` is when its dead letter must have arrived, and `lane` is its wait list.
"""

from collections.abc import Iterable
from typing import NamedTuple

from jobmesh.ledger.dispatch import backlogs, successors
from jobmesh.ledger.jobs.owed_results import owed_for
from jobmesh.ledger.notifications import NOTIFY
from jobmesh.ledger.records import FINAL_STATES, State


class Transition(NamedTuple):
    """The states that a statement applies to, and those in which it may leave a job."""

    sources: set[State]
    targets: set[State]


TRANSITIONS = {
    "submit": Transition(set(), {"waiting", "scheduled", "queued"}),
    "release_step": Transition({"waiting"}, {"waiting", "scheduled", "queued"}),
    "debounce": Transition({"scheduled", "queued"}, {"scheduled", "queued"}),
    "promote": Transition({"scheduled", "retrying"}, {"queued"}),
    "run_now": Transition({"scheduled", "retrying"}, {"queued"}),
    "claim": Transition({"queued", "running"}, {"running"}),
    "decline": Transition({"queued"}, {"scheduled"}),
    "end_attempt": Transition(
        {"running"}, {"waiting", "scheduled", "queued", "retrying", "succeeded", "dead", "cancelled"}
    ),
    "wake": Transition({"waiting"}, {"queued"}),
    "cancel": Transition({"waiting", "scheduled", "queued", "retrying"}, {"cancelled"}),
    "cancel_step": Transition({"waiting"}, {"cancelled"}),
    "fail_step": Transition({"queued"}, {"dead"}),
    "replay": Transition({"dead", "cancelled"}, {"waiting", "queued"}),
}


def _sql_list(states: Iterable[str]) -> str:
    return ", ".join(f"'{state}'" for state in sorted(states))


def _may(name: str) -> str:
    """Build the condition that the job `j` is in a state from which this transition is allowed."""
    return f"j.state IN ({_sql_list(TRANSITIONS[name].sources)})"


def _finish(state: str, error: str, dead_letter_due: str = "now()", **more: str) -> str:
    """Build the assignments with which every job, and every attempt, ends.

    Each argument is an SQL expression, and those after the first may call the new state `next`.
    """
    columns = {
        "state": "next",
        "finished_at": f"CASE WHEN next IN ({_sql_list(FINAL_STATES)}) THEN now() END",
        "letter_due": f"CASE WHEN next = 'dead' THEN {dead_letter_due} END",
        "error": error,
    } | more
    return f"""
        ({", ".join(columns)}) = (SELECT {", ".join(columns.values())} FROM (SELECT {state}) AS _ (next)),
        token = NULL, lease_until = NULL, marked_at = NULL"""


def _finish_without_attempt(name: str, condition: str = "true") -> str:
    """Build a statement that ends jobs which are not running. It takes rows of `id` and `error`."""
    [state] = TRANSITIONS[name].targets
    return f"""
    WITH ended AS (
        UPDATE jobmesh.jobs j SET {_finish(f"'{state}'", "given.error")}
        FROM json_to_recordset(%s) AS given (id text, error json)
        WHERE j.id = ANY (ARRAY[given.id]) AND {_may(name)} AND {condition}
        RETURNING j.id, j.app
    ), owed AS ({owed_for("ended")})
    SELECT id FROM ended
    """


# The rows go as bytes: one emoji would make a Python string of them four times as large.
# A job is skipped if its id exists, or if a request with that id has joined another job.
SUBMIT = f"""
    INSERT INTO jobmesh.jobs (
        app, queue_chosen, unique_key, debounced, parent,
        id, type, queue, client, tenant, args, positional, template, options, state, run_at, delay_seconds,
        expires_at, priority, max_attempts, timeout_seconds, sensitive, concurrency_key, concurrency_limit,
        tags, fingerprint, args_digest, schedule, workflow, step, canvas, blockers)
    SELECT app, queue_chosen, unique_key, debounce_seconds IS NOT NULL, parent,
           id, type, queue, client, tenant, args::json, positional::json, template::json, options,
           CASE WHEN blockers > 0 THEN 'waiting' WHEN due > now() THEN 'scheduled' ELSE 'queued' END,
           due, CASE WHEN blockers > 0 THEN delay_seconds END,
           expires_at, priority, max_attempts, timeout_seconds, sensitive, concurrency_key, concurrency_limit,
           nullif(tags, '{{}}'), fingerprint, args_digest, schedule, workflow, step, canvas, blockers
    FROM json_to_recordset(convert_from(%s, 'UTF8')::json) AS new (
        app text, queue_chosen bool, unique_key text, debounce_seconds float8, parent text,
        id text, type text, queue text, client text, tenant text, args text, positional text, template text,
        options json, run_at timestamptz, delay_seconds float8, expires_at timestamptz, priority int,
        max_attempts int, timeout_seconds float8, sensitive bool, concurrency_key text, concurrency_limit int,
        tags text[], fingerprint text, args_digest text, schedule text, workflow text, step text,
        canvas json, blockers int),
    greatest(run_at, now() + make_interval(secs => delay_seconds)) AS due
    WHERE coalesce(fingerprint, schedule) IS NULL
       OR (SELECT true FROM jobmesh.unique_requests r WHERE r.client = new.client AND r.id = new.id) IS NULL
    ON CONFLICT DO NOTHING
    RETURNING id, state, created_at, run_at, {NOTIFY}
"""

# Takes a new job, and the id of an unstarted one that is to run in its place. One that is due by its maximum
# stays admitted, or a stream of calls would keep taking it back from the broker.
DEBOUNCE = f"""
    UPDATE jobmesh.jobs j
    SET (run_at, state, marked_at) = (
            SELECT due, CASE WHEN due > now() THEN 'scheduled' ELSE 'queued' END,
                   CASE WHEN due <= now() AND j.queue = new.queue THEN j.marked_at END
            FROM least(now() + make_interval(secs => new.debounce_seconds),
                       j.created_at + make_interval(secs => new.debounce_max_seconds)) AS due),
        args = new.args::json, positional = new.positional::json, options = new.options, declined_by = NULL,
        queue = new.queue, queue_chosen = new.queue_chosen, tenant = new.tenant, priority = new.priority,
        expires_at = new.expires_at, max_attempts = new.max_attempts, timeout_seconds = new.timeout_seconds,
        concurrency_key = new.concurrency_key, concurrency_limit = new.concurrency_limit,
        sensitive = j.sensitive OR new.sensitive, debounced = true, has_successor = false,
        tags = nullif(j.tags || ARRAY(SELECT unnest(new.tags) EXCEPT SELECT unnest(j.tags)), '{{}}'),
        lane = CASE WHEN starts_with(lane, '{successors.AFTER}') THEN lane ELSE '' END
    FROM json_to_record(%s) AS new (
        debounce_seconds float8, debounce_max_seconds float8, args text, positional text, options json,
        queue text, queue_chosen bool, tenant text, priority int, expires_at timestamptz, max_attempts int,
        timeout_seconds float8, concurrency_key text, concurrency_limit int, sensitive bool, tags text[])
    WHERE j.id = %s AND {_may("debounce")} AND j.attempt = 0
    RETURNING j.id, j.state, j.created_at, j.run_at, {NOTIFY}
"""

# Each id in the array stands for one step before it that has ended as it required.
RELEASE_STEP = f"""
    UPDATE jobmesh.jobs j
    SET (blockers, run_at, state) = (
        SELECT remaining, due,
               CASE WHEN remaining > 0 THEN 'waiting' WHEN due > now() THEN 'scheduled' ELSE 'queued' END
        FROM (SELECT j.blockers - met.count) AS _ (remaining),
             greatest(j.run_at, now() + make_interval(secs => coalesce(j.delay_seconds, 0))) AS due)
    FROM (SELECT id, count(*) FROM unnest(%s::text[]) AS id GROUP BY id) AS met
    WHERE j.id = ANY (ARRAY[met.id]) AND {_may("release_step")} AND j.blockers > 0
"""

PROMOTE = f"""
    WITH due AS MATERIALIZED (
        SELECT id FROM jobmesh.jobs WHERE {backlogs.IS_TIMER} AND {backlogs.IN_BACKLOG} AND run_at <= now()
        ORDER BY run_at LIMIT %s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE jobmesh.jobs j SET state = 'queued'
    WHERE id = ANY (ARRAY(SELECT id FROM due)) AND {_may("promote")}
"""

NOT_EXPIRED = "coalesce(j.expires_at > now(), true)"

RUN_NOW = f"""
    UPDATE jobmesh.jobs j SET state = 'queued', run_at = least(run_at, now())
    WHERE j.id = %s AND {_may("run_now")} AND {NOT_EXPIRED}
"""

# An app that serves a queue keeps its jobs in it to itself. It may also send a job to a queue that only other
# apps serve, and then, as in Celery, the queue decides who runs it.
BELONGS_TO_ANOTHER_APP = """
    coalesce(j.app <> %(app)s, false)
    AND EXISTS (SELECT FROM jobmesh.queues WHERE name = j.queue AND j.app = ANY (apps))
"""


# The revocation `r` covers the job `j`. As in Celery, it holds for calls that come up to three hours later.
# A job that it has stopped once can be replayed.
REVOCATION_APPLIES = """
    r.client IN ('', j.client) AND j.created_at < r.created_at + '3 hours'
    AND NOT EXISTS (SELECT FROM jobmesh.attempts WHERE job = j.id AND outcome = 'cancelled')
"""

# A job that was claimed ahead of a free slot starts within this time of its claim, or is given back.
START_WITHIN_SECONDS = 0.15

# Starts attempts. Repeating it with the same token changes no count.
#
# A claim `ahead` is made before a slot is free. It is refused where the exact time of the start matters, and
# for any attempt but the first: a job that kills its worker is then charged from its second attempt on.
CLAIM = f"""
    UPDATE jobmesh.jobs j
    SET state = 'running', token = claim.token, attempt = attempt + (j.token IS NULL)::int,
        worker = %(worker)s, started_at = clock_timestamp(), lease_until = now() + %(lease)s,
        claimed_ahead = claim.ahead,
        progress = NULL, status = CASE WHEN j.attempt = 0 THEN j.status END, log = NULL
    FROM json_to_recordset(%(claims)s) AS claim (id text, dispatch int, token bigint, ahead bool)
    WHERE j.id = ANY (ARRAY[claim.id]) AND j.dispatch = claim.dispatch AND j.marked_at IS NOT NULL
      AND (j.token = claim.token OR j.token IS NULL
           AND {NOT_EXPIRED}
           AND (NOT claim.ahead OR j.attempt = 0 AND j.options -> 'celery' -> 'may_wait_seconds' IS NULL
                AND coalesce(j.expires_at > clock_timestamp() + '{START_WITHIN_SECONDS} seconds', true))
           AND j.queue <> ALL (ARRAY(SELECT name FROM jobmesh.queues WHERE paused))
           AND NOT ({BELONGS_TO_ANOTHER_APP})
           AND (%(rates_checked)s
                OR j.queue <> ALL (ARRAY(SELECT name FROM jobmesh.rate_limits WHERE scope = 'queue'))
                AND NOT ARRAY[j.type, concat_ws(':', j.app, j.type)]
                    && ARRAY(SELECT name FROM jobmesh.rate_limits WHERE scope = 'type')))
      AND {_may("claim")}
    RETURNING j.id, j.token, type, queue, client, tenant, created_at, attempt, retries, priority, sensitive,
              timeout_seconds, workflow, extract(epoch FROM started_at - run_at)::float8,
              args::text, positional::text, options, memo,
              (SELECT true FROM jobmesh.revocations r
               WHERE r.stamp = '' AND r.value = j.id AND {REVOCATION_APPLIES} LIMIT 1)
"""

# The admitted jobs that these claims name, and that nobody has claimed yet.
OPEN_CLAIMS = """
    json_to_recordset(%(claims)s) AS claim (id text, dispatch int)
    WHERE j.id = ANY (ARRAY[claim.id]) AND j.dispatch = claim.dispatch
      AND j.marked_at IS NOT NULL AND j.token IS NULL
"""

# The delay gives a worker that does know the type its chance, and keeps this one from spinning.
DECLINE = f"""
    UPDATE jobmesh.jobs j SET state = 'scheduled', run_at = now() + '1 second', marked_at = NULL
    FROM {OPEN_CLAIMS} AND {_may("decline")}
"""

# A worker's death is charged to every job in it. After this many a job runs alone, so that its further
# losses are its own, and two of those make it dead. An attempt that ends by itself clears the count, or
# each later retry of an innocent neighbour would empty a worker too. The crash of a pool's child harms no
# neighbour, so it counts towards a job's death and not towards running alone.
LOSSES_BEFORE_ALONE = 2
LOSSES_BEFORE_DEAD = LOSSES_BEFORE_ALONE + 2

_CRASHES = "least(crashes, losses)"
RUNS_ALONE = f"losses - {_CRASHES} >= {LOSSES_BEFORE_ALONE}"

# All that stays of a sensitive job's options: whether its result is in Celery's JSON.
ERASED_OPTIONS = """CASE WHEN options -> 'celery' IS NOT NULL THEN '{"celery": {}}'::json END"""

_KEEPS_ARGUMENTS = "NOT (sensitive AND o.kind = 'succeeded')"

_STATE_AFTER_ATTEMPT = f"""CASE
    WHEN o.kind = 'succeeded' THEN 'succeeded'
    WHEN o.kind = 'cancelled' OR j.cancel_requested THEN 'cancelled'
    WHEN o.kind = 'unstarted' AND j.cancel_if_unstarted THEN 'cancelled'
    WHEN o.kind = 'retried' AND coalesce(j.retries + 1 < j.max_attempts, true) THEN 'retrying'
    WHEN o.kind IN ('snoozed', 'declined') THEN 'scheduled'
    WHEN o.kind = 'waiting' THEN 'waiting'
    WHEN o.kind IN ('released', 'unstarted') THEN 'queued'
    WHEN o.kind = 'lost' AND j.losses + 1 < {LOSSES_BEFORE_DEAD} THEN 'queued'
    WHEN o.kind = 'lost' AND NOT (o.crashed OR {RUNS_ALONE}) THEN 'queued'
    ELSE 'dead' END"""

_END_OF_ATTEMPT = _finish(
    _STATE_AFTER_ATTEMPT,
    error="CASE WHEN next IN ('dead', 'retrying') THEN o.error::json END",
    dead_letter_due="CASE WHEN o.in_bundle THEN now() ELSE now() + %(dead_letter_within)s END",
    run_at="""CASE WHEN next IN ('retrying', 'scheduled')
                   THEN now() + make_interval(secs => o.delay_seconds) ELSE j.run_at END""",
)

# The task never began, so these leave no attempt behind.
_NO_ATTEMPT = "('declined', 'unstarted')"

END_ATTEMPT = f"""
    WITH ended AS (
        UPDATE jobmesh.jobs j
        SET {_END_OF_ATTEMPT}, lane = '',
            retries = retries + (o.kind = 'retried')::int,
            losses = CASE WHEN o.kind = 'lost' THEN losses + 1
                          WHEN o.kind = 'released' OR o.kind IN {_NO_ATTEMPT} THEN losses ELSE 0 END,
            attempt = attempt - (o.kind IN {_NO_ATTEMPT})::int,
            claimed_ahead = false, cancel_if_unstarted = false,
            started_at = least(now(), j.started_at + make_interval(secs => coalesce(o.held_seconds, 0))),
            declined_by = CASE WHEN o.version IS NULL OR o.version = ANY (declined_by) THEN declined_by
                               ELSE declined_by || o.version END,
            crashes = {_CRASHES} + (o.kind = 'lost' AND o.crashed)::int,
            result = o.result::json,
            progress = CASE WHEN o.kind = 'succeeded' AND coalesce(o.progress, j.progress) IS NOT NULL
                            THEN 100 ELSE coalesce(o.progress, j.progress) END,
            status = coalesce(o.status::json, j.status),
            log = CASE WHEN o.log IS NULL THEN j.log END,
            args = CASE WHEN {_KEEPS_ARGUMENTS} THEN coalesce(o.args::json, j.args) END,
            positional = CASE WHEN {_KEEPS_ARGUMENTS} THEN coalesce(o.positional::json, j.positional) END,
            args_digest = CASE WHEN {_KEEPS_ARGUMENTS} THEN args_digest END,
            concurrency_key = CASE WHEN {_KEEPS_ARGUMENTS} THEN concurrency_key END,
            unique_key = CASE WHEN {_KEEPS_ARGUMENTS} THEN unique_key END,
            options = CASE WHEN {_KEEPS_ARGUMENTS} THEN options ELSE {ERASED_OPTIONS} END,
            template = CASE WHEN o.kind <> 'succeeded' THEN template END,
            memo = CASE WHEN o.kind <> 'succeeded' THEN coalesce(o.memo::json, j.memo) END
        FROM json_to_recordset(%(outcomes)s) AS o (
            version text, in_bundle bool, held_seconds float8,
            id text, token bigint, kind text, result text, error text, delay_seconds float8, memo text,
            detail text, args text, positional text, progress real, status text, log text, crashed bool)
        WHERE j.id = ANY (ARRAY[o.id]) AND j.token = o.token AND {_may("end_attempt")}
          AND coalesce(j.lease_until < %(lapsed_by)s, true)
        RETURNING j.id, j.app, o.token, j.state, j.attempt, j.started_at, j.worker, o.kind, o.error, o.detail,
                  coalesce(o.log::json, j.log) AS log
    ), owed AS ({owed_for("ended")}
    ), history AS (
        INSERT INTO jobmesh.attempts (
            job, number, started_at, finished_at, outcome, worker, error, detail, log)
        SELECT id, attempt, started_at, now(),
               CASE WHEN kind = 'retried' AND state = 'dead' THEN 'failed' ELSE kind END,
               worker, error::json, detail::json, log
        FROM ended WHERE kind NOT IN {_NO_ATTEMPT}
    )
    SELECT token, state FROM ended
"""

# A step that has not started yet waits for the steps before it, and only they can release it.
WAKE = f"""
    UPDATE jobmesh.jobs j SET state = 'queued', blockers = 0, run_at = now()
    WHERE j.id = ANY (%s) AND {_may("wake")}
      AND (SELECT outcome FROM jobmesh.attempts WHERE job = j.id AND number = j.attempt) = 'waiting'
    RETURNING j.id
"""

CANCEL = _finish_without_attempt("cancel")

# This changes no state yet: the job becomes `cancelled` when its attempt ends.
REQUEST_CANCEL = """
    UPDATE jobmesh.jobs SET cancel_requested = true WHERE id = ANY (%s) AND state = 'running' RETURNING id
"""

CANCEL_IF_UNSTARTED = """
    UPDATE jobmesh.jobs SET cancel_if_unstarted = true
    WHERE id = ANY (%s) AND state = 'running' AND claimed_ahead
"""

CANCEL_STEP = _finish_without_attempt("cancel_step")

# The step keeps its template, so a replay tries to resolve its references again.
FAIL_STEP = _finish_without_attempt("fail_step", "j.args IS NULL")

# A job that has a successor would run its older arguments after the successor's.
REPLAYABLE = f"{_may('replay')} AND {NOT_EXPIRED} AND NOT j.has_successor"

# A new dispatch number keeps the last dead letter apart from the next.
REPLAY = f"""
    UPDATE jobmesh.jobs j
    SET state = CASE WHEN revived.blockers > 0 THEN 'waiting' ELSE 'queued' END, blockers = revived.blockers,
        run_at = CASE WHEN revived.blockers > 0 THEN greatest(run_at, now()) ELSE now() END,
        finished_at = NULL, letter_due = NULL, dispatch = dispatch + 1, retries = 0,
        losses = 0, cancel_requested = false, progress = NULL, status = NULL, error = NULL,
        declined_by = NULL, lane = '', waiting_for = NULL, wake_at = NULL,
        queue = CASE WHEN queue_chosen AND queue IN (SELECT name FROM jobmesh.queues) THEN queue
                     ELSE coalesce(%s::jsonb ->> concat_ws(':', app, type), queue) END
    FROM json_to_recordset(%s) AS revived (id text, blockers int)
    WHERE j.id = ANY (ARRAY[revived.id]) AND {REPLAYABLE}
    RETURNING j.id
"""
