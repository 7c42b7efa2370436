-- The console's charts. Each queue has a fixed number of buckets for each step, whatever its traffic.
CREATE TABLE jobmesh.samples (
    step_seconds   integer NOT NULL,
    -- The bucket begins at `bucket * step_seconds`, in Unix time.
    bucket         bigint NOT NULL,
    queue          text COLLATE "C" NOT NULL,
    -- The largest that a dispatcher saw. Null if none looked.
    depth          bigint,
    oldest_seconds double precision,
    -- Attempts. A report that spans two buckets is split between them, hence the fractions.
    succeeded      double precision NOT NULL DEFAULT 0,
    failed         double precision NOT NULL DEFAULT 0,
    started        double precision NOT NULL DEFAULT 0,
    waited_seconds double precision NOT NULL DEFAULT 0,
    PRIMARY KEY (step_seconds, bucket, queue)
) WITH (fillfactor = 50);
