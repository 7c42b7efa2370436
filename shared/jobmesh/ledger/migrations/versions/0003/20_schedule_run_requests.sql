-- Asks the elected worker for a manual run of a schedule that needs its app's code.
CREATE TABLE jobmesh.schedule_run_requests (
    -- Derived from the request's idempotency key, if it has one.
    id         text COLLATE "C" PRIMARY KEY,
    schedule   bigint NOT NULL REFERENCES jobmesh.schedules ON DELETE CASCADE,
    -- When the API stops waiting. No worker starts on the request after that.
    expires_at timestamptz NOT NULL,
    -- The worker sets one of these three, in the transaction that commits the run.
    job        text COLLATE "C",
    workflow   text COLLATE "C",
    error      text
);

CREATE INDEX schedule_run_requests_by_schedule ON jobmesh.schedule_run_requests (schedule, expires_at);

CALL jobmesh.copy_privileges_of_jobs('jobmesh.schedule_run_requests');
