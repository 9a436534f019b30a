"""deploy/postgres/receiver-role.sql gives a sidecar what it needs, and no more."""

import subprocess
from http.client import HTTPConnection

import pytest
from checks import assert_forwarded_hashes
from fleet import Trace, post
from harness import CANARY
from otelcol import Backend
from processes import REPOSITORY, wait_for

ROLE = (REPOSITORY / "deploy/postgres/receiver-role.sql").read_text()
ARRIVAL_COLUMNS = "due first_seen has_root head_parts last_seen opened parts records"


@pytest.fixture
def sidecar_url(fleet, database):
    fleet.admin.cli("key", "public")
    database.sql(f"{ROLE}{ROLE}CREATE USER sidecar IN ROLE spanseal_receiver")
    return database.url("sidecar")


def test_a_receiver_works_under_the_role_with_only_the_intake_key(
    fleet, database, sidecar_url, make
):
    backend = make(Backend, "backend").start()
    receiver = fleet.receiver(sidecar_url).serve(f"--forward=http://{backend.http}")
    # Links come first, the run grows long enough to be indexed, and all of it is sent again.
    trace = Trace(12)
    trace.root.attributes.add(key="app.note").value.string_value = CANARY
    for span in reversed(trace.spans):
        assert post(receiver, [span]) == 200
    assert post(receiver, trace.spans) == 200
    wait_for(lambda: database.sql("SELECT count(*) FROM queue") == "0", "the queue to empty")
    api = HTTPConnection(receiver.api)
    api.request("GET", "/metrics")
    assert b"spanseal_store_up 1" in api.getresponse().read()
    receiver.stop()
    assert "ERROR" not in receiver.log() + database.log()
    assert [run["revision"] for run in fleet.admin.runs()] == [0]
    assert "app.note" in fleet.admin.cli("withheld")

    evidence = fleet.replica().serve().evidence(trace.id)
    trace.assert_whole(evidence)
    assert_forwarded_hashes(backend, evidence)
    assert fleet.admin.disclose(trace.id, 1, "result") == {"result": f'"{CANARY} 0"'}

    # Even all the keys do not make up for the role.
    overreaching = fleet.replica(sidecar_url)
    overreaching.cli("export", trace.id, "--out", "run.json", status=1)
    overreaching.cli("disclose", trace.id, "1", "--out", "call.json", status=1)
    overreaching.cli("erase", trace.id, status=1)
    overreaching.cli("key", "rotate", status=1)
    with pytest.raises(AssertionError, match=r"permission denied.*role: receiver"):
        overreaching.serve()


@pytest.mark.usefixtures("sidecar_url")
def test_the_role_has_these_rights_and_no_others(database):
    """A table that is added later is closed to the role, unless this list changes."""
    rights = database.sql("""
        SELECT relname, string_agg(name, ' ' ORDER BY name)
        FROM pg_class,
            unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER,REFERENCES}'::text[]) name
        WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v', 'S')
        AND CASE WHEN name IN ('DELETE', 'TRUNCATE', 'TRIGGER')
            THEN has_table_privilege('sidecar', oid, name)
            ELSE has_any_column_privilege('sidecar', oid, name) END
        GROUP BY relname
    """)
    assert dict(line.split("|") for line in rights.splitlines()) == {
        "counters": "INSERT SELECT UPDATE",
        "identity": "SELECT",
        "links": "INSERT",
        "parts": "INSERT SELECT",
        "queue": "DELETE INSERT SELECT",
        "runs": "INSERT SELECT UPDATE",
        "set_aside": "DELETE INSERT SELECT",
        "spans": "INSERT SELECT",
        "vault": "INSERT",
        "vault_keys": "INSERT",
        "withheld": "INSERT SELECT UPDATE",
    }
    for right, columns in [("INSERT", "trace"), ("UPDATE", ARRIVAL_COLUMNS)]:
        assert columns == database.sql(f"""
            SELECT string_agg(attname, ' ' ORDER BY attname) FROM pg_attribute
            WHERE attrelid = 'runs'::regclass
            AND has_column_privilege('sidecar', attrelid, attnum, '{right}')
        """)


@pytest.mark.usefixtures("sidecar_url")
def test_the_database_refuses_the_role_the_vault_the_seals_and_the_ledger(database):
    statements = [
        "SELECT bytes FROM vault",
        "SELECT key FROM vault_keys",
        "INSERT INTO vault_keys VALUES (1, '') RETURNING key",
        "UPDATE vault_keys SET key = ''",
        "DELETE FROM vault",
        "UPDATE parts SET records = ''",
        "DELETE FROM runs",
        "UPDATE runs SET revision = 1",
        "UPDATE runs SET kept = 2",
        "UPDATE runs SET trace = ''",
        "INSERT INTO runs (trace, verdict) VALUES ('', 0)",
        "UPDATE head SET halted = 'stop'",
        "BEGIN; LOCK head",
        "SELECT * FROM receipts_by_id",
        "SELECT setval('id_blocks', 1)",
    ]
    for table in ["ledger", "checkpoints", "seals", "manifests", "revisions", "signing_keys"]:
        statements += [
            f"SELECT * FROM {table}",
            f"INSERT INTO {table} DEFAULT VALUES",
            f"DELETE FROM {table}",
            f"TRUNCATE {table}",
        ]
    for statement in statements:
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            database.sql(statement, user="sidecar")
        assert "permission denied" in refusal.value.stderr, statement
