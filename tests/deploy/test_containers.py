"""The binary, started as the manifests start it, against PostgreSQL."""

import json
import os
import re
import secrets
import signal
import ssl
import subprocess

import pytest
import trustme
import yaml
from cluster import chart, sidecar
from harness import CANARY, Spanseal
from pods import Container, pod_of
from processes import REPOSITORY, wait_for
from senders import Run

TOKEN = "a-senders-token"
QUICK = {"seal": {"grace": "200ms"}}


def psql(database, *arguments):
    subprocess.run(["psql", "-qX", "-v", "ON_ERROR_STOP=1", database, *arguments], check=True)


def url(database, user, password):
    return f"postgres://{user}:{password}@127.0.0.1:{os.environ['PGPORT']}/{database}"


@pytest.fixture
def database():
    """An empty database, owned by a user of the same name who has no further rights."""
    name = f"spanseal_{secrets.token_hex(4)}"
    user, owned = f"CREATE USER {name} PASSWORD 'pw'", f"CREATE DATABASE {name} OWNER {name}"
    psql("postgres", "-c", user, "-c", owned)
    return name


@pytest.fixture
def operator(make):
    """Has made the keys, and has no store."""
    operator = make(Spanseal, "operator")
    (operator.folder / "issuer.pem").write_text(operator.cli("key", "generate"))
    return operator


@pytest.fixture
def held(operator, database):
    """The Secrets that the manual has one make for the gateway."""
    return {
        "spanseal-keys": {key.name: key.read_text() for key in (operator.data / "keys").iterdir()},
        "spanseal-senders": {"tokens": f"{TOKEN}\n"},
        "spanseal-store": {"url": url(database, database, "pw")},
    }


def verified(gateway, operator, run):
    """The run's tools, once its bundle verifies against the key that `key generate` printed."""
    wait_for(lambda: '"sealed"' in gateway.exec("runs", "--json"), "the run to be sealed")
    bundle = operator.folder / "run.json"
    bundle.write_text(gateway.exec("export", run.id))
    operator.cli("verify", bundle, "--key", "issuer.pem")
    lines = json.loads(bundle.read_text())["manifest"].splitlines()
    return [json.loads(line)["tool"] for line in lines[1:]]


def test_replicas_of_the_chart_need_a_token_share_a_store_and_drain(make, operator, held):
    manifests = chart(config=QUICK, drainSeconds=3600)
    first, second = (make(Container, name, manifests, held).start() for name in ("a", "b"))
    assert first.hosts == ("0.0.0.0",) * 3
    assert first.probes() == {"startup": 200, "liveness": 200, "readiness": 200}
    run = Run()
    assert (first.send(run), first.send(run, "another")) == (401, 401)

    first.process.send_signal(signal.SIGTERM)
    wait_for(lambda: first.probes()["readiness"] == 503, "the pod to be taken out of service")
    assert first.probes()["liveness"] == 200
    assert first.send(run, TOKEN) == 200
    first.stop()
    assert verified(second, operator, run) == ["find_order"]
    assert first.written() | second.written() == set()
    assert pod_of(manifests)["spec"]["terminationGracePeriodSeconds"] > 3600


def test_the_chart_serves_tls_and_seals_without_the_vault_key(make, operator, held):
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    parts = {"tls.crt": identity.cert_chain_pems[0], "tls.key": identity.private_key_pem}
    held["certificate"] = {name: part.bytes().decode() for name, part in parts.items()}
    del held["spanseal-keys"]["vault.pem"]
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    manifests = chart(config=QUICK, auth="none", secrets={"tls": "certificate"})
    gateway = make(Container, "gateway", manifests, held, trust).start()

    assert set(gateway.probes().values()) == {200}
    run = Run()
    assert gateway.send(run) == 200
    assert verified(gateway, operator, run) == ["find_order"]


def test_the_api_answers_to_the_services_names_and_its_own_token(make, held):
    held["operators"] = {"tokens": "an-operators-token"}
    gateway = make(Container, "gateway", chart(secrets={"api": "operators"}), held).start()

    def status(host, token="an-operators-token"):
        return gateway.ask(4319, "/api/runs", token=token, host=f"{host}:4319").status

    for host in ("spanseal", "spanseal.agents", "spanseal.agents.svc.cluster.local"):
        assert status(host) == 200
    assert (status("spanseal", TOKEN), status("other.example.com")) == (401, 403)


def test_the_manuals_settings_start_and_a_key_from_the_secret_takes_over(make, held):
    manual = (REPOSITORY / "docs/kubernetes.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])["config"]
    nowhere = "http://" + make(Spanseal, "ports").api
    config["exporters"]["otlp_grpc"]["endpoint"] = nowhere
    config["delivery"]["s3"] |= {
        "endpoint": nowhere,
        "access_key_id": "a",
        "secret_access_key": "b",
    }
    manifests = chart(config=config)
    old = make(Container, "old", manifests, held).start().exec("key", "public")

    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"], text=True)
    held["spanseal-keys"]["signing.pem"] += key
    restarted = make(Container, "restarted", manifests, held).start()
    new = subprocess.check_output(["openssl", "pkey", "-pubout"], input=key, text=True)
    assert restarted.exec("key", "rotate") == new + old
    mounted = restarted.folder / "etc/spanseal/keys/signing.pem"
    assert mounted.read_text() == held["spanseal-keys"]["signing.pem"]


def test_the_sidecar_stores_what_the_gateway_seals_after_its_pod_is_gone(
    make, operator, held, database
):
    gateway = make(Container, "gateway", chart(config=QUICK), held).start()
    user = f"{database}_pods"
    psql(database, "-f", REPOSITORY / "deploy/postgres/receiver-role.sql")
    psql(database, "-c", f"CREATE USER {user} PASSWORD 'pw' IN ROLE spanseal_receiver")
    secret = {"intake.pem": held["spanseal-keys"]["intake.pem"], "url": url(database, user, "pw")}
    receiver = make(Container, "sidecar", sidecar(), {"spanseal-receiver": secret}).start()

    assert receiver.spec["restartPolicy"] == "Always"
    assert receiver.hosts == ("127.0.0.1", "127.0.0.1", "0.0.0.0")
    assert receiver.probes() == {"startup": 200, "liveness": 200}
    assert "\nspanseal_store_up 1\n" in receiver.ask(4319, "/metrics").text
    run = Run()
    assert receiver.send(run) == 200
    receiver.kill()
    assert receiver.written() == set()

    assert verified(gateway, operator, run) == ["find_order"]
    gateway.exec("disclose", run.id, "1", "--out", "call.json")
    assert CANARY in (gateway.folder / "call.json").read_text()
