-- The row is written before the bytes and outlives them, so that no bytes are ever without a row.
CREATE TABLE jobmesh.files (
    id           text COLLATE "C" PRIMARY KEY,
    client       text COLLATE "C" NOT NULL,
    -- Only a ready file is visible. An upload is ready once its bytes are stored; a job's output, once
    -- the attempt that wrote it has succeeded.
    state        text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'ready', 'deleted')),
    -- What jobs refer to. So no job can take up a deleted file, and no file is deleted from under a job.
    live_id      text COLLATE "C" UNIQUE GENERATED ALWAYS AS (CASE WHEN state <> 'deleted' THEN id END) STORED,
    name         text NOT NULL,
    content_type text NOT NULL,
    size         bigint NOT NULL DEFAULT 0,
    -- Where it lies, if in a named store.
    store        text,
    key          text,
    -- The attempt that wrote it. An upload has no token, and an output has no job once that is pruned.
    job          text COLLATE "C" REFERENCES jobmesh.jobs ON DELETE SET NULL,
    token        bigint,
    created_at   timestamptz NOT NULL DEFAULT now(),
    -- The sweep leaves it alone until then: its last link's expiry, or its next review.
    kept_until   timestamptz NOT NULL DEFAULT now(),
    CHECK ((store IS NULL) = (key IS NULL))
);

CREATE INDEX files_written ON jobmesh.files (job) WHERE job IS NOT NULL;
CREATE INDEX files_unsettled ON jobmesh.files (state, created_at) WHERE state <> 'ready';
CREATE INDEX files_reviewed ON jobmesh.files (kept_until) WHERE state = 'ready' AND job IS NULL;

-- The files that a job reads or wrote. A file is kept for as long as any job refers to it.
CREATE TABLE jobmesh.job_files (
    job  text COLLATE "C" NOT NULL REFERENCES jobmesh.jobs ON DELETE CASCADE,
    file text COLLATE "C" NOT NULL REFERENCES jobmesh.files (live_id),
    PRIMARY KEY (job, file)
);

CREATE INDEX job_files_file ON jobmesh.job_files (file);

-- Every JOBMESH_FILES_URL that has been used. A folder listed here is never created again.
CREATE TABLE jobmesh.file_stores (
    url        text COLLATE "C" PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- One row: the key that signs links.
CREATE TABLE jobmesh.link_secret (
    secret bytea PRIMARY KEY DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);

INSERT INTO jobmesh.link_secret DEFAULT VALUES;
