-- A client is disabled, never deleted, so the hot tables name it without a foreign key.
CREATE TABLE jobmesh.clients (
    name       text COLLATE "C" PRIMARY KEY,
    admin      boolean NOT NULL DEFAULT false,
    disabled   boolean NOT NULL DEFAULT false,
    types      text[] NOT NULL DEFAULT '{}',
    reports    text[] NOT NULL DEFAULT '{}',
    stores     text[] NOT NULL DEFAULT '{}',
    salt       bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()),
    created_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO jobmesh.clients (name, admin) VALUES ('internal', true);

CREATE TABLE jobmesh.keys (
    id           text COLLATE "C" PRIMARY KEY,
    client       text COLLATE "C" NOT NULL REFERENCES jobmesh.clients,
    hash         bytea NOT NULL UNIQUE,
    created_at   timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz,
    last_used_at timestamptz
);
