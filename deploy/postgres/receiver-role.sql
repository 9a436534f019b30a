-- The rights of a replica with `role: receiver`. It stores spans and forwards their copies. It cannot read
-- the vault, and cannot read or write seals or the ledger.
--
-- Run this in the store's database after spanseal has made its tables, as a user who may create roles
-- and owns the tables. It can be run again. Then make a user who has the role:
--
--     CREATE USER agent_pods PASSWORD '...' IN ROLE spanseal_receiver;

BEGIN;

DO $$
BEGIN
    IF to_regrole('spanseal_receiver') IS NULL THEN
        CREATE ROLE spanseal_receiver NOLOGIN;
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %I TO spanseal_receiver', current_schema());
    EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA %I FROM spanseal_receiver', current_schema());
END
$$;

-- The schema's version, and the fingerprint that intake.pem must have.
GRANT SELECT ON identity TO spanseal_receiver;

-- The other columns are the sealer's.
GRANT SELECT,
    INSERT (trace),
    UPDATE (first_seen, last_seen, opened, due, has_root, parts, head_parts, records)
    ON runs TO spanseal_receiver;

-- Names, times and hashes. They are read to recognise a resent span, and cannot be changed or deleted.
GRANT SELECT, INSERT ON parts, spans TO spanseal_receiver;
GRANT INSERT (seen, trace, records) ON links TO spanseal_receiver;

-- Encrypted originals go in and never come out.
GRANT INSERT ON vault, vault_keys TO spanseal_receiver;
GRANT USAGE ON SEQUENCE id_blocks TO spanseal_receiver;

-- Scrubbed copies, and counts.
GRANT SELECT, INSERT (signal, size, address, bytes), DELETE ON queue, set_aside TO spanseal_receiver;
GRANT SELECT, INSERT, UPDATE (total) ON counters, withheld TO spanseal_receiver;

COMMIT;
