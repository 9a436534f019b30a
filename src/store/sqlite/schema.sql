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
