-- Maps the id of each repeatable request that had a unique key to its job. That is another request's job if
-- the key was taken, so the primary key of `jobs` alone can't detect a repeat.
CREATE TABLE jobmesh.unique_requests (
    created_at  timestamptz NOT NULL DEFAULT now(),
    client      text COLLATE "C" NOT NULL,
    id          text COLLATE "C" NOT NULL,
    job         text COLLATE "C" NOT NULL REFERENCES jobmesh.jobs ON DELETE CASCADE,
    -- The same digests as in `jobs`.
    fingerprint text,
    args_digest text,
    PRIMARY KEY (client, id)
);

CALL jobmesh.copy_privileges_of_jobs('jobmesh.unique_requests');

CREATE INDEX unique_requests_job ON jobmesh.unique_requests (job);
CREATE INDEX unique_requests_prunable ON jobmesh.unique_requests (created_at);

-- A sensitive job's `unique_key` is erased with its arguments. Unlike the erasing statement, a trigger also
-- sees a request that was committed while that statement waited for the job's row.
CREATE FUNCTION jobmesh.erase_request_digests() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jobmesh.unique_requests SET args_digest = NULL WHERE job = NEW.id;
    RETURN NULL;
END
$$;

CREATE TRIGGER erase_request_digests AFTER UPDATE OF unique_key ON jobmesh.jobs FOR EACH ROW
WHEN (OLD.unique_key IS NOT NULL AND NEW.unique_key IS NULL)
EXECUTE FUNCTION jobmesh.erase_request_digests();
