-- The claims over HTTP that have started jobs, so that another copy of one starts no more.
CREATE TABLE jobmesh.http_claims (
    seed       bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Another copy of the claim has read its attempts.
    repeated   boolean NOT NULL DEFAULT false,
    queue      text COLLATE "C" NOT NULL,
    PRIMARY KEY (seed, queue)
);

CALL jobmesh.copy_privileges_of_jobs('jobmesh.http_claims');

CREATE INDEX http_claims_prunable ON jobmesh.http_claims (created_at);
