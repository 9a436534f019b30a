"""TLS as libpq means it, and passwords."""

import subprocess

import pytest
import trustme
from fleet import Fleet, Trace, deliver, post
from postgres import Postgres
from processes import DEADLINE, environment

PASSWORD = "hunter2-secret"
HBA = """
host all either 127.0.0.1/32 trust
hostssl all encrypted 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
hostssl all owner 127.0.0.1/32 scram-sha-256
"""


class Site:
    """A server whose certificate is for `localhost`, with a user for each way to log in."""

    def __init__(self, make):
        self.database = database = make(Postgres, "postgres", hba=HBA)
        authority = trustme.CA()
        server, client = (
            authority.issue_cert("localhost", common_name=n) for n in ("db", "certified")
        )
        files = {
            "ca": authority.cert_pem,
            "other-ca": trustme.CA().cert_pem,
            "server": server.private_key_and_cert_chain_pem,
            "client": client.private_key_and_cert_chain_pem,
        }
        self.fleet = Fleet(
            make, f"postgres://postgres@/postgres?host={database.home}&port={database.port}"
        )
        self.folder = self.fleet.admin.folder
        for name, pem in files.items():
            database.write(name, pem.bytes().decode())
            (self.folder / name).write_bytes(pem.bytes())
            (self.folder / name).chmod(0o600)
        database.settings |= {
            "ssl": "on",
            "ssl_cert_file": "../server",
            "ssl_key_file": "../server",
            "ssl_ca_file": "../ca",
        }
        database.start()
        for user in ["either", "encrypted", "plain", "certified", "owner"]:
            database.sql(f"CREATE USER {user} SUPERUSER PASSWORD '{PASSWORD}'")
        self.fleet.admin.cli("key", "public")

    def url(self, login, query=""):
        return f"postgres://{login}:{self.database.port}/postgres?{query}"

    def problem(self, url, **variables):
        """Why spanseal cannot use the store, if it cannot. psql must be of the same opinion."""
        variables = environment(HOME=str(self.folder), **variables)
        commands = [
            [self.fleet.admin.binary, "runs", "--store", url],
            ["psql", "-Xw", "-c", "SELECT", url],
        ]
        options = {"capture_output": True, "text": True, "timeout": DEADLINE}
        ours, theirs = (
            subprocess.run(c, cwd=self.folder, env=variables, **options) for c in commands
        )
        assert (ours.returncode == 0) == (theirs.returncode == 0), (url, ours.stderr, theirs.stderr)
        assert "hunter2" not in ours.stdout + ours.stderr
        return ours.stderr if ours.returncode else None


@pytest.fixture
def site(make):
    return Site(make)


def test_sslmode_means_what_it_means_to_libpq(site):
    for login, query, problem in [
        ("encrypted@localhost", "", None),
        ("plain@localhost", "", None),
        ("encrypted@localhost", "sslmode=allow", None),
        ("plain@localhost", "sslmode=disable", None),
        ("encrypted@localhost", "sslmode=disable", "no encryption"),
        ("encrypted@127.0.0.1", "sslmode=require", None),
        ("plain@localhost", "sslmode=require", "SSL encryption"),
        ("either@localhost", "sslmode=require&sslrootcert=other-ca", "UnknownIssuer"),
        ("either@localhost", "sslmode=prefer&sslrootcert=other-ca", None),
        ("encrypted@127.0.0.1", "sslmode=verify-ca&sslrootcert=ca", None),
        ("either@localhost", "sslmode=verify-ca&sslrootcert=other-ca", "UnknownIssuer"),
        ("encrypted@localhost", "sslmode=verify-full&sslrootcert=ca", None),
        ("either@127.0.0.1", "sslmode=verify-full&sslrootcert=ca", "not valid for name"),
        ("either@localhost", "sslmode=verify-full&sslrootcert=other-ca", "UnknownIssuer"),
        ("either@localhost", "sslmode=verify-full&sslrootcert=system", "UnknownIssuer"),
        ("either@localhost", "sslmode=verify-full&sslrootcert=absent", "absent must hold"),
        ("either@localhost", "sslmode=verify-full", "needs sslrootcert"),
        ("either@localhost", "sslmode=strict", "sslmode must be"),
        ("certified@localhost", "sslcert=client&sslkey=client", None),
        ("certified@localhost", "sslmode=require", "client certificate"),
    ]:
        found = site.problem(site.url(login, query))
        assert found is None if problem is None else problem in found, (login, query, found)
    url = site.url("either@localhost")
    assert "UnknownIssuer" in site.problem(url, PGSSLMODE="verify-full", PGSSLROOTCERT="other-ca")

    site.database.stop()
    site.database.settings["ssl"] = "off"
    site.database.start()
    assert site.problem(url) is None
    assert "does not support TLS" in site.problem(url + "sslmode=require")


def test_a_self_signed_certificate_can_be_its_own_root(site):
    for name in ("other", "own"):
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out {name}"
        names = ["-addext", "subjectAltName=DNS:localhost"]
        subprocess.run(["openssl", *request.split(), *names], cwd=site.folder, check=True)
    site.database.stop()
    site.database.write("server", "".join((site.folder / n).read_text() for n in ("own", "key")))
    site.database.start()
    query = "sslmode=verify-full&sslrootcert="
    assert site.problem(site.url("either@localhost", query + "own")) is None
    assert "not valid for name" in site.problem(site.url("either@127.0.0.1", query + "own"))
    assert "invalid peer certificate" in site.problem(site.url("either@localhost", query + "other"))


def test_the_password_is_in_no_message_and_no_log(site, monkeypatch):
    url = site.url("owner@localhost", f"sslmode=verify-full&sslrootcert={site.folder}/ca")
    assert "password" in site.problem(url)
    assert "password authentication failed" in site.problem(url, PGPASSWORD="hunter2-wrong")
    assert "password authentication failed" in site.problem(site.url("owner:hunter2@localhost"))
    with_password = site.url(f"owner:{PASSWORD}@localhost", "channel_binding=require")
    assert site.problem(with_password) is None

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    replicas, trace = [site.fleet.replica(url).serve() for url in (url, with_password)], Trace(2)
    deliver(replicas[0], trace.calls)
    deliver(replicas[1], trace.spans)
    trace.assert_whole(replicas[0].evidence(trace.id))
    site.database.kill()
    for replica in replicas:
        assert post(replica, trace.spans) == 503
        assert "check that it runs" in replica.log()
        assert "hunter2" not in replica.log()
