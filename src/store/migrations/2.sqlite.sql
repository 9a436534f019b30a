-- Version 2 of the store, in SQLite.

-- A process of version 1 checks the store's version only when it starts. One that still runs during the
-- upgrade must not seal records that it cannot read, so the column that it needs for signing gets a new name.
ALTER TABLE head RENAME COLUMN signing_key TO current_key;

-- The calls that a model asked for, or that were paused, and that did not end in their own run. Names and
-- values are keyed hashes here. A call has one row for each key by which it can be found.
CREATE TABLE open_requests (
    key INTEGER NOT NULL,
    time INTEGER NOT NULL,
    run INTEGER NOT NULL,
    trace BLOB NOT NULL,
    client INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    call INTEGER NOT NULL,
    tool INTEGER,
    arguments INTEGER,
    conversation INTEGER,
    decided INTEGER NOT NULL,
    answered_by BLOB
);
CREATE INDEX open_requests_by_key ON open_requests (key, time);
CREATE INDEX open_requests_by_run ON open_requests (run);

-- The calls that may take up an open request of another run.
CREATE TABLE answers (
    key INTEGER NOT NULL,
    time INTEGER NOT NULL,
    run INTEGER NOT NULL,
    trace BLOB NOT NULL,
    client INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    call INTEGER NOT NULL,
    tool INTEGER,
    arguments INTEGER,
    conversation INTEGER,
    decided INTEGER NOT NULL,
    answered_by BLOB
);
CREATE INDEX answers_by_key ON answers (key, time);
CREATE INDEX answers_by_run ON answers (run);
