-- A transaction that ends or revives a step locks this row first.
CREATE TABLE jobmesh.workflows (
    id          text COLLATE "C" PRIMARY KEY,
    seq         bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    client      text COLLATE "C" NOT NULL,
    state       text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'succeeded', 'dead', 'cancelled')),
    -- As submitted. Steps may have been deleted since.
    step_count  integer NOT NULL DEFAULT 0,
    schedule    text COLLATE "C",
    fingerprint text,
    created_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);

CREATE INDEX workflows_listed ON jobmesh.workflows (client, seq);
CREATE INDEX workflows_in_state ON jobmesh.workflows (state, seq);
CREATE INDEX workflows_scheduled ON jobmesh.workflows (schedule, seq) WHERE schedule IS NOT NULL;
CREATE INDEX workflows_finished ON jobmesh.workflows (state, finished_at) WHERE finished_at IS NOT NULL;
