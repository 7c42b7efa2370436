CREATE TABLE jobmesh.queues (
    name   text COLLATE "C" PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false
);

-- The types that workers have registered. `queue` is where the worker's own routes put the type.
CREATE TABLE jobmesh.types (
    name          text COLLATE "C" PRIMARY KEY,
    queue         text COLLATE "C" NOT NULL REFERENCES jobmesh.queues,
    schema        json NOT NULL,
    registered_at timestamptz NOT NULL DEFAULT now()
);

-- One row for each pool of each live worker.
CREATE TABLE jobmesh.workers (
    name        text COLLATE "C" NOT NULL,
    queue       text COLLATE "C" NOT NULL REFERENCES jobmesh.queues,
    pool        text NOT NULL,
    slots       integer NOT NULL CHECK (slots >= 0),
    types       text[] NOT NULL,
    started_at  timestamptz NOT NULL DEFAULT now(),
    lease_until timestamptz NOT NULL,
    PRIMARY KEY (queue, name)
);

CREATE TABLE jobmesh.dispatchers (
    name        text COLLATE "C" PRIMARY KEY,
    started_at  timestamptz NOT NULL DEFAULT now(),
    lease_until timestamptz NOT NULL
);

-- A job may start once `next_at` has come, and moves it on by 1 / per_second.
CREATE TABLE jobmesh.rate_limits (
    scope      text NOT NULL CHECK (scope IN ('queue', 'type')),
    name       text COLLATE "C" NOT NULL,
    per_second double precision NOT NULL CHECK (per_second > 0),
    -- True if a task's `rate_limit` set it. A deploy never overwrites an operator's limit.
    declared   boolean NOT NULL DEFAULT false,
    next_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (scope, name)
);
