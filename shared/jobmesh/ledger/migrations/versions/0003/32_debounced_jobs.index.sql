-- The ended jobs that a new call with the same unique key may supersede.
CREATE INDEX CONCURRENTLY jobs_supersedable
    ON jobmesh.jobs (unique_key, client, type, coalesce(app, ''), debounced, seq)
    WHERE unique_key IS NOT NULL AND finished_at IS NOT NULL AND NOT has_successor;
