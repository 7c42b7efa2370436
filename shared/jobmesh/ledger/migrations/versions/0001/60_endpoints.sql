-- Where webhooks go. A client's one row without a URL holds the secrets for its bare URLs.
CREATE TABLE jobmesh.endpoints (
    id              text COLLATE "C" PRIMARY KEY,
    seq             bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    client          text COLLATE "C" NOT NULL REFERENCES jobmesh.clients,
    url             text,
    description     text NOT NULL DEFAULT '',
    disabled_reason text CHECK (disabled_reason IN ('gone', 'by_request')),
    created_at      timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX endpoints_listed ON jobmesh.endpoints (client, seq);
CREATE UNIQUE INDEX endpoints_own ON jobmesh.endpoints (client) WHERE url IS NULL;

-- Signing needs the secret itself, so it can't be hashed as a key is. The current one never expires.
CREATE TABLE jobmesh.signing_secrets (
    endpoint   text COLLATE "C" NOT NULL REFERENCES jobmesh.endpoints ON DELETE CASCADE,
    secret     text COLLATE "C" NOT NULL,
    expires_at timestamptz NOT NULL DEFAULT 'infinity',
    PRIMARY KEY (endpoint, secret)
);
