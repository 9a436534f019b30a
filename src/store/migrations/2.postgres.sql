-- Version 2 of the store, in PostgreSQL. 2.sqlite.sql explains the tables that both databases have.

-- A process of version 1 checks the store's version only when it starts. One that still runs during the
-- upgrade must not seal records that it cannot read, so the column that it needs for signing gets a new name.
ALTER TABLE head RENAME COLUMN signing_key TO current_key;

CREATE TABLE open_requests (
    key BIGINT NOT NULL,
    time BIGINT NOT NULL,
    run BIGINT NOT NULL,
    trace BYTEA NOT NULL,
    client BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    call BIGINT NOT NULL,
    tool BIGINT,
    arguments BIGINT,
    conversation BIGINT,
    decided BIGINT NOT NULL,
    answered_by BYTEA
);
CREATE INDEX open_requests_by_key ON open_requests (key, time);
CREATE INDEX open_requests_by_run ON open_requests (run);

CREATE TABLE answers (
    key BIGINT NOT NULL,
    time BIGINT NOT NULL,
    run BIGINT NOT NULL,
    trace BYTEA NOT NULL,
    client BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    call BIGINT NOT NULL,
    tool BIGINT,
    arguments BIGINT,
    conversation BIGINT,
    decided BIGINT NOT NULL,
    answered_by BYTEA
);
CREATE INDEX answers_by_key ON answers (key, time);
CREATE INDEX answers_by_run ON answers (run);
