-- Version 2 of the store, in PostgreSQL. 2.sqlite.sql explains the tables that both databases have.

-- A process of version 1 checks the store's version only when it starts. One that still runs during the
-- upgrade must not seal records that it cannot read, so the column that it needs for signing gets a new name.
ALTER TABLE head RENAME COLUMN signing_key TO current_key;
