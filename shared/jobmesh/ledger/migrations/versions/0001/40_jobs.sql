CREATE TABLE jobmesh.jobs (
    seq               bigint GENERATED ALWAYS AS IDENTITY,
    created_at        timestamptz NOT NULL DEFAULT now(),
    run_at            timestamptz NOT NULL,
    expires_at        timestamptz,
    -- When the dispatcher last published it. Set while it is in the broker's window or running.
    marked_at         timestamptz,
    -- The running attempt. Ended ones are rows of `attempts`.
    started_at        timestamptz,
    lease_until       timestamptz,
    token             bigint,
    finished_at       timestamptz,
    -- When the dispatcher publishes this death itself, unless its dead letter is archived first.
    letter_due        timestamptz,
    timeout_seconds   double precision,
    -- A step's delay, which counts from its release.
    delay_seconds     double precision,
    -- Numbers each trip through the broker, so that an old message can claim nothing.
    dispatch          integer NOT NULL DEFAULT 0,
    -- Attempts ever started.
    attempt           integer NOT NULL DEFAULT 0,
    -- Since submission or the last replay: retries spent, and attempts in a row whose worker vanished.
    retries           integer NOT NULL DEFAULT 0,
    losses            integer NOT NULL DEFAULT 0,
    max_attempts      integer,
    concurrency_limit integer NOT NULL DEFAULT 1,
    -- Steps of its workflow that it still waits for.
    blockers          integer NOT NULL DEFAULT 0,
    progress          real,
    priority          smallint NOT NULL DEFAULT 5,
    sensitive         boolean NOT NULL DEFAULT false,
    cancel_requested  boolean NOT NULL DEFAULT false,
    id                text COLLATE "C" PRIMARY KEY,
    type              text COLLATE "C" NOT NULL,
    queue             text COLLATE "C" NOT NULL,
    client            text COLLATE "C" NOT NULL,
    tenant            text COLLATE "C" NOT NULL,
    state             text COLLATE "C" NOT NULL,
    -- Which loop is responsible for the row. Indexes name the stage and never the state, so a claim, a
    -- renewal and a progress report leave every index untouched (heap-only updates). An unknown state
    -- has no stage, and is refused.
    stage             text COLLATE "C" NOT NULL GENERATED ALWAYS AS (CASE
                          WHEN state IN ('queued', 'running') AND marked_at IS NOT NULL THEN 'admitted'
                          WHEN state = 'queued' AND args IS NULL THEN 'unfilled'
                          WHEN state = 'queued' THEN 'ready'
                          WHEN state IN ('succeeded', 'cancelled') THEN 'done'
                          WHEN state IN ('scheduled', 'retrying') THEN 'timer'
                          WHEN state = 'waiting' THEN 'blocked'
                          WHEN state = 'dead' THEN 'dead'
                      END) STORED,
    -- Empty, or the limit that the job was last found waiting behind. Each lane of a queue is read on its
    -- own, so held-back jobs are never in the way of others.
    lane              text COLLATE "C" NOT NULL DEFAULT '',
    concurrency_key   text COLLATE "C",
    worker            text,
    workflow          text COLLATE "C" REFERENCES jobmesh.workflows ON DELETE CASCADE,
    step              text,
    schedule          text COLLATE "C",
    -- Digests that tell a repeated request: of all but its arguments, and of this job's arguments.
    fingerprint       text,
    args_digest       text,
    tags              text[],
    -- json rather than jsonb keeps the order of keys. `args` is null while a step's `template` is
    -- unfilled, and once a sensitive job's arguments are erased.
    args              json,
    positional        json,
    template          json,
    options           json,
    memo              json,
    -- The running attempt's last `update_state`, as {state, meta}, and its log lines so far.
    status            json,
    log               json,
    result            json,
    -- {type, message, module, traceback}: why the job ended, or why it is retrying.
    error             json,
    CONSTRAINT running_is_leased CHECK ((state = 'running') = (token IS NOT NULL)),
    CONSTRAINT final_is_finished CHECK ((stage IN ('done', 'dead')) = (finished_at IS NOT NULL))
) WITH (
    fillfactor = 80,
    -- Vacuum by the number of dead rows, however many finished jobs lie beside them.
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX jobs_listed ON jobmesh.jobs (client, seq);
CREATE INDEX jobs_ready ON jobmesh.jobs (queue, lane, priority, tenant, run_at, seq) WHERE stage = 'ready';
CREATE INDEX jobs_admitted ON jobmesh.jobs (queue) WITH (deduplicate_items = off) WHERE stage = 'admitted';
CREATE INDEX jobs_timer ON jobmesh.jobs (run_at) WHERE stage = 'timer';
CREATE INDEX jobs_unfilled ON jobmesh.jobs (seq) WHERE stage = 'unfilled';
CREATE INDEX jobs_dead ON jobmesh.jobs (queue, seq) WHERE stage = 'dead';
CREATE INDEX jobs_unarchived ON jobmesh.jobs (letter_due) WHERE letter_due IS NOT NULL;
CREATE INDEX jobs_expiring ON jobmesh.jobs (expires_at)
    WHERE expires_at IS NOT NULL AND (finished_at IS NULL OR sensitive AND coalesce(args, template) IS NOT NULL);
CREATE INDEX jobs_prunable ON jobmesh.jobs (stage, finished_at) WHERE finished_at IS NOT NULL AND workflow IS NULL;
CREATE INDEX jobs_steps ON jobmesh.jobs (workflow, finished_at) WHERE workflow IS NOT NULL;
CREATE INDEX jobs_tagged ON jobmesh.jobs (seq) WHERE tags IS NOT NULL;

CREATE TABLE jobmesh.attempts (
    started_at  timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    number      integer NOT NULL,
    job         text COLLATE "C" NOT NULL REFERENCES jobmesh.jobs ON DELETE CASCADE,
    -- succeeded, failed, retried, snoozed, timed_out, cancelled, released (handed back) or lost.
    outcome     text NOT NULL,
    worker      text NOT NULL,
    error       json,
    detail      json,
    -- An array of {time, level, message}.
    log         json,
    PRIMARY KEY (job, number)
);

-- `child` waits for `parent` to succeed or, with `on_failure`, to go dead.
CREATE TABLE jobmesh.edges (
    parent     text COLLATE "C" NOT NULL REFERENCES jobmesh.jobs ON DELETE CASCADE,
    child      text COLLATE "C" NOT NULL REFERENCES jobmesh.jobs ON DELETE CASCADE,
    on_failure boolean NOT NULL DEFAULT false,
    PRIMARY KEY (parent, child)
);

CREATE INDEX edges_child ON jobmesh.edges (child);

-- Messages that came through the dead-letter exchange. `job` is null for one that matches no job.
CREATE TABLE jobmesh.dead_letters (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    queue      text COLLATE "C" NOT NULL,
    reason     text NOT NULL,
    job        text COLLATE "C" REFERENCES jobmesh.jobs ON DELETE CASCADE,
    dispatch   integer,
    headers    json NOT NULL,
    body       bytea NOT NULL,
    UNIQUE (job, dispatch)
);

CREATE INDEX dead_letters_prunable ON jobmesh.dead_letters (created_at);
