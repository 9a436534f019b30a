-- Version 1 of the store, in SQLite. It is released, so only its comments may change.
--
-- Nearly every key is an integer that rises with time, so that a write touches few pages.
-- Times are milliseconds since 1970, by the store's clock.
-- Where a row has an `address`, its `bytes` are empty and the value is in a file under `segments/`.

-- One row. Locking it gives the right to extend the ledger.
CREATE TABLE head (
    log INTEGER NOT NULL,
    origin TEXT NOT NULL,
    size INTEGER NOT NULL,
    signing_key BLOB NOT NULL,
    halted TEXT
);

CREATE TABLE signing_keys (
    no INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    since INTEGER NOT NULL
);

-- One row, with the fingerprint of the vault key.
CREATE TABLE identity (
    version INTEGER NOT NULL,
    vault BLOB
);

CREATE TABLE runs (
    no INTEGER PRIMARY KEY,
    trace BLOB NOT NULL,
    -- Written when spans arrive.
    first_seen INTEGER NOT NULL DEFAULT 0,
    last_seen INTEGER NOT NULL DEFAULT 0,
    opened INTEGER NOT NULL DEFAULT 0,
    due INTEGER,
    has_root INTEGER NOT NULL DEFAULT 0,
    parts INTEGER NOT NULL DEFAULT 0,
    head_parts INTEGER NOT NULL DEFAULT 0,
    records INTEGER NOT NULL DEFAULT 0,
    -- Written by the sealer.
    revision INTEGER NOT NULL DEFAULT 0,
    forced INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    problem TEXT,
    kept INTEGER NOT NULL DEFAULT 0,
    receipt_id BLOB,
    digest BLOB,
    verdict INTEGER,
    calls INTEGER,
    service TEXT,
    conversation INTEGER
);
CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;
CREATE INDEX runs_failing ON runs (failures) WHERE failures > 0;

-- What one request added to one run. The id is the run's number and the part's.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    records BLOB NOT NULL,
    vault INTEGER
);

-- Which part has a span. A run's first few small parts are searched instead.
CREATE TABLE spans (
    run INTEGER NOT NULL,
    record INTEGER NOT NULL,
    part INTEGER NOT NULL,
    PRIMARY KEY (run, record)
) WITHOUT ROWID;

-- Wrapped keys. Rows are only appended or overwritten in place, so no stale copy of a key stays in a page.
CREATE TABLE vault_keys (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL
);

-- The ciphertext of the key with the same id.
CREATE TABLE vault (
    id INTEGER PRIMARY KEY,
    size INTEGER NOT NULL,
    address INTEGER,
    bytes BLOB NOT NULL
);

-- A position is the log's number and the entry's index. `nodes` are the roots of the subtrees
-- that this entry completes, the smallest first.
CREATE TABLE ledger (
    position INTEGER PRIMARY KEY,
    entry BLOB NOT NULL,
    nodes BLOB NOT NULL,
    receipt_id BLOB NOT NULL,
    run INTEGER,
    revision INTEGER NOT NULL
);

-- The position is that of the checkpoint's size.
CREATE TABLE checkpoints (
    position INTEGER PRIMARY KEY,
    signing_key BLOB NOT NULL,
    note TEXT NOT NULL,
    signed INTEGER NOT NULL
);
CREATE INDEX checkpoints_by_key ON checkpoints (signing_key, position);

-- Witnesses by their verifier keys, and timestamp authorities by their URLs. `latest` is a checkpoint.
CREATE TABLE vouchers (
    name TEXT PRIMARY KEY,
    latest INTEGER,
    enrolled INTEGER NOT NULL
) WITHOUT ROWID;

-- What a voucher gave for a checkpoint: signature lines, or an RFC 3161 response.
CREATE TABLE vouches (
    position INTEGER NOT NULL,
    voucher TEXT NOT NULL,
    cosignatures TEXT,
    response BLOB,
    PRIMARY KEY (position, voucher)
);
CREATE INDEX vouches_by_voucher ON vouches (voucher, position);

-- The id is the run's number and the revision.
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY,
    position INTEGER NOT NULL
);

-- `roots` has the Merkle root of each chunk of the manifest's calls.
CREATE TABLE seals (
    position INTEGER PRIMARY KEY,
    receipt TEXT NOT NULL,
    params TEXT NOT NULL,
    roots BLOB NOT NULL
);

-- The id is the seal's position and the chunk's number. The first chunk begins with the header.
CREATE TABLE manifests (
    id INTEGER PRIMARY KEY,
    size INTEGER NOT NULL,
    address INTEGER,
    bytes BLOB NOT NULL
);

-- The seals whose bundles wait for delivery: since when, and when they are tried next.
CREATE TABLE undelivered (
    position INTEGER PRIMARY KEY,
    since INTEGER NOT NULL,
    due INTEGER NOT NULL
);
CREATE INDEX undelivered_due ON undelivered (due, position);

CREATE TABLE queue (
    id INTEGER PRIMARY KEY,
    signal INTEGER NOT NULL,
    size INTEGER NOT NULL,
    address INTEGER,
    bytes BLOB NOT NULL
);

-- Copies that the next hop refused for good.
CREATE TABLE set_aside (
    id INTEGER PRIMARY KEY,
    signal INTEGER NOT NULL,
    size INTEGER NOT NULL,
    address INTEGER,
    bytes BLOB NOT NULL
);

-- Sums that writers add to. Each has its own slot, so that none waits for another.
CREATE TABLE counters (
    name TEXT NOT NULL,
    slot INTEGER NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (name, slot)
) WITHOUT ROWID;

CREATE TABLE withheld (
    key TEXT PRIMARY KEY,
    total INTEGER NOT NULL
) WITHOUT ROWID;

-- How far a background job has got.
CREATE TABLE cursors (
    job TEXT PRIMARY KEY,
    position INTEGER NOT NULL
) WITHOUT ROWID;

-- The rest is SQLite's own.

-- An index on a random key rewrites a page for every row that it gets. These three are
-- therefore filled in sorted batches, and the rows after each mark are searched without them.
CREATE TABLE indexed (runs INTEGER NOT NULL, receipts INTEGER NOT NULL, links INTEGER NOT NULL, last_link INTEGER NOT NULL);
INSERT INTO indexed VALUES (0, -1, 0, 0);

CREATE TABLE run_index (trace BLOB PRIMARY KEY, no INTEGER NOT NULL) WITHOUT ROWID;
CREATE VIEW runs_by_trace AS
    SELECT trace, no FROM run_index
    UNION ALL SELECT trace, no FROM runs WHERE no > (SELECT runs FROM indexed);

CREATE TABLE receipt_index (receipt_id BLOB PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
CREATE VIEW receipts_by_id AS
    SELECT receipt_id, position FROM receipt_index
    UNION ALL SELECT receipt_id, position FROM ledger WHERE position > (SELECT receipts FROM indexed);

-- The parent links of traces that are not runs, a commit's in one row.
CREATE TABLE links (id INTEGER PRIMARY KEY, seen INTEGER NOT NULL, hashes BLOB NOT NULL, pack BLOB NOT NULL);

-- Pairs of a trace's hash and a pack's id, for the packs up to `newest`.
CREATE TABLE link_index (
    bucket INTEGER NOT NULL,
    newest INTEGER NOT NULL,
    pairs BLOB NOT NULL,
    PRIMARY KEY (bucket, newest)
) WITHOUT ROWID;

-- The files that hold large values. `open` names the stream that is appending to one, and `live` counts
-- the bytes in it that rows point to.
CREATE TABLE segments (no INTEGER PRIMARY KEY AUTOINCREMENT, open INTEGER UNIQUE, live INTEGER NOT NULL);
CREATE INDEX segments_unused ON segments (live) WHERE live <= 0;
