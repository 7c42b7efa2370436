CREATE TABLE jobmesh.schedules (
    id                    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    client                text COLLATE "C" NOT NULL REFERENCES jobmesh.clients,
    name                  text COLLATE "C" NOT NULL,
    -- Counts edits and ticks. A tick is prepared without a lock, and committed only if this is unchanged.
    version               bigint NOT NULL DEFAULT 0,
    cron                  text,
    every_seconds         double precision,
    timezone              text NOT NULL,
    overlap               text NOT NULL CHECK (overlap IN ('allow', 'skip')),
    missed                text NOT NULL CHECK (missed IN ('latest', 'skip', 'all')),
    expires_after_seconds double precision,
    managed_by            text,
    types                 text[] NOT NULL,
    -- {"job": ...} or {"workflow": ...}, with its `$tick`s.
    work                  json NOT NULL,
    -- Null while it is paused.
    next_run_at           timestamptz,
    -- The last run that it submitted, which may since have been pruned.
    last_run_at           timestamptz,
    last_job              text COLLATE "C",
    last_workflow         text COLLATE "C",
    -- {tick, type, message}: why a tick submitted nothing. The next run clears it.
    last_error            json,
    created_at            timestamptz NOT NULL DEFAULT now(),
    UNIQUE (client, name),
    CHECK ((cron IS NULL) <> (every_seconds IS NULL))
) WITH (fillfactor = 70);

CREATE INDEX schedules_due ON jobmesh.schedules (next_run_at) WHERE next_run_at IS NOT NULL;

-- The files that a schedule's arguments name, which are kept for as long as it does.
CREATE TABLE jobmesh.schedule_files (
    schedule bigint NOT NULL REFERENCES jobmesh.schedules ON DELETE CASCADE,
    file     text COLLATE "C" NOT NULL REFERENCES jobmesh.files (live_id),
    PRIMARY KEY (schedule, file)
);

CREATE INDEX schedule_files_file ON jobmesh.schedule_files (file);
