-- What operators did. It holds no job's arguments, so it may outlive the jobs that it names.
CREATE TABLE jobmesh.audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    actor      text COLLATE "C" NOT NULL,
    key_id     text,
    request_id text,
    action     text COLLATE "C" NOT NULL,
    subject    text COLLATE "C",
    detail     json NOT NULL,
    -- The jobs that a bulk action has changed. It grows with each batch, in that batch's transaction.
    count      bigint
);

CREATE INDEX audit_prunable ON jobmesh.audit (created_at);
CREATE INDEX audit_by_actor ON jobmesh.audit (actor, id);
CREATE INDEX audit_by_action ON jobmesh.audit (action, id);
CREATE INDEX audit_by_subject ON jobmesh.audit (subject, id);
