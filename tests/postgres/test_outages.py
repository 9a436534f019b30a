"""What cannot be stored gets a retryable reply, and work goes on by itself afterwards."""

import contextlib
import re
import select
import signal
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from fleet import Trace, deliver, is_waiting, post, writes_held
from harness import CANARY, Spanseal
from processes import wait_for


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on. The next commit that writes `marker` succeeds, but is not answered."""

    daemon_threads = True
    marker = None

    def __init__(self, database):
        super().__init__(("127.0.0.1", 0), None)
        self.database = ("127.0.0.1", int(database.port))
        self.url = f"postgres://postgres@127.0.0.1:{self.server_address[1]}/postgres"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _address):
        sent = b""
        with socket.create_connection(self.database) as server, contextlib.suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if source is client:
                    sent = data if b"BEGIN" in data else sent + data
                    server.sendall(data)
                elif (
                    b"COMMIT\0" in data and b"WRITE" in sent and self.marker and self.marker in sent
                ):
                    self.marker = None
                    return
                else:
                    client.sendall(data)


def test_what_was_acknowledged_survives_a_crash_of_the_database(fleet, database):
    receiver, trace = fleet.receiver().serve(), Trace(3)
    assert post(receiver, trace.spans) == 200
    database.kill()
    assert post(receiver, Trace().spans) == 503
    database.start()
    trace.assert_whole(fleet.replica().serve().evidence(trace.id))
    assert post(receiver, Trace().spans) == 200


def test_a_restart_between_requests_costs_no_request(fleet, database):
    receiver = fleet.receiver().serve()
    assert post(receiver, Trace().spans) == 200
    database.stop()
    database.start()
    assert post(receiver, Trace().spans) == 200


def test_a_commit_whose_reply_is_lost_is_not_made_twice(fleet, database):
    trace = Trace(3)
    with Relay(database) as relay:
        receiver = fleet.receiver(relay.url).serve()
        relay.marker = bytes.fromhex(trace.id)
        assert post(receiver, trace.spans) == 503
        assert len(fleet.admin.runs()) == 1
        assert post(receiver, trace.spans) == 200

        relay.marker = b"rcpt_"
        sealer, later = fleet.replica(relay.url).serve(), Trace()
        wait_for(lambda: relay.marker is None, "the seal's reply to be lost")
        deliver(sealer, later.spans)
        later.assert_whole(fleet.admin.evidence(later.id))
        relay.shutdown()
    trace.assert_whole(fleet.admin.evidence(trace.id))
    assert database.sql("SELECT size FROM head") == "2"
    fleet.admin.cli("ledger", "verify")


def test_a_database_that_hangs_gives_retryable_replies(fleet, database):
    replica, trace = fleet.replica().serve(), Trace()
    assert post(replica, trace.calls) == 200
    database.signal_all(signal.SIGSTOP)
    try:
        assert post(replica, trace.spans) == 503
    finally:
        database.signal_all(signal.SIGCONT)
    deliver(replica, trace.spans)
    trace.assert_whole(replica.evidence(trace.id))


def test_a_replica_that_hangs_loses_its_locks_and_its_job(fleet, database):
    frozen, first, trace = fleet.replica().serve(), Trace(), Trace(2)
    deliver(frozen, first.spans)
    frozen.wait_sealed(first.id)
    other = fleet.replica().serve()

    with ThreadPoolExecutor() as background:
        with writes_held(database, "parts"):
            background.submit(deliver, frozen, trace.calls[:1])
            wait_for(lambda: is_waiting(database, "relation"), "the replica to hold the run")
            frozen.process.send_signal(signal.SIGSTOP)
        try:
            assert post(other, trace.spans) == 503
            deliver(other, trace.spans)
            trace.assert_whole(other.evidence(trace.id))
        finally:
            frozen.process.send_signal(signal.SIGCONT)
    assert other.evidence(trace.id).header["revision"] == 1
    other.cli("ledger", "verify")


def test_a_dump_with_the_keys_is_a_backup(fleet, database):
    replica, before, after = fleet.replica().serve(), Trace(), Trace()
    deliver(replica, before.spans)
    replica.wait_sealed(before.id)
    refusal = subprocess.run(
        replica._command("backup", replica.folder / "copy"), capture_output=True
    )
    assert (refusal.returncode, b"pg_dump" in refusal.stderr) == (1, True)
    assert not (replica.folder / "copy").exists()

    dump = subprocess.check_output(database.client("pg_dump", "postgres"), text=True)
    assert b"find_order".hex() in dump
    assert CANARY not in dump
    assert CANARY.encode().hex() not in dump
    database.sql("CREATE DATABASE restored")
    database.sql(dump, database="restored")
    restored = fleet.replica(database.url(database="restored")).serve()
    deliver(restored, after.spans)
    for trace in (before, after):
        trace.assert_whole(restored.evidence(trace.id))
        assert restored.disclose(trace.id, 1, "result") == {"result": f'"{CANARY} 0"'}
    restored.cli("ledger", "verify")


def test_a_running_replica_signs_nothing_on_a_database_that_went_back(fleet, database, make):
    fleet.admin.cli("key", "public")
    witness, log = make(Spanseal, "witness"), fleet.admin.cli("ledger", "key").strip()
    command = witness._command("witness", "--listen", witness.api, "--log", log)
    key = witness.launch(command, re.compile(r"key=(\S+)\n"))[1]
    witnesses = [{"endpoint": f"http://{witness.api}", "key": key}]
    replica = fleet.replica(ledger={"interval": "50ms", "witnesses": witnesses}).serve()

    def seal_until(size):
        deliver(replica, Trace().spans)
        wait_for(lambda: database.sql("SELECT max(latest) FROM vouchers") == size, "a cosignature")

    # The dump has nothing that waits for the witness, so no regular submission will notice.
    seal_until("1")
    earlier = subprocess.check_output(database.client("pg_dump", "--clean", "postgres"), text=True)
    seal_until("2")

    # Where the replica cannot reach it, as on a standby that lags.
    database.stop()
    database.settings["listen_addresses"] = ""
    database.start()
    database.sql(earlier)
    database.stop()
    database.settings["listen_addresses"] = "127.0.0.1"
    database.start()
    deliver(replica, Trace().spans)
    wait_for(lambda: "signing has stopped" in replica.log(), "the sealer to refuse")
    assert database.sql("SELECT size FROM head") == "1"


def test_erase_leaves_no_key_that_sql_or_a_new_dump_can_reach(fleet, database):
    replica, trace = fleet.replica().serve(), Trace()
    deliver(replica, trace.spans)
    replica.wait_sealed(trace.id)
    key = database.sql("SELECT encode(key, 'hex') FROM vault_keys")
    dump = database.client("pg_dump", "postgres")
    assert key in subprocess.check_output(dump, text=True)
    assert "PostgreSQL's files" in replica.cli("erase", trace.id)
    assert key not in subprocess.check_output(dump, text=True)
    trace.assert_whole(replica.evidence(trace.id))

    # The documented way to get it out of the tables' files as well.
    replica.stop()
    database.sql("VACUUM FULL vault_keys, parts; CHECKPOINT")
    files = [path for path in (database.home / "data/base").rglob("*") if path.is_file()]
    assert not any(bytes.fromhex(key) in path.read_bytes() for path in files)
