-- While an old snapshot keeps dead rows in the indexes, a dispatch pass reads only their newest ends: see
-- ledger/dispatch/recent_jobs.py. The `'' ||` keeps the planner from using the second for other queries.
CREATE INDEX CONCURRENTLY jobs_admitted_since ON jobmesh.jobs (queue, marked_at) WITH (deduplicate_items = off)
    WHERE stage = 'admitted';

CREATE INDEX CONCURRENTLY jobs_ready_since ON jobmesh.jobs (queue, run_at) WHERE '' || stage = 'ready';

DROP INDEX CONCURRENTLY IF EXISTS jobmesh.jobs_admitted;
