"""The manifests in deploy/, and a control plane without nodes that judges them."""

import json
import re
import secrets
import ssl
import subprocess

import trustme
import yaml
from pods import fetch
from processes import REPOSITORY, Server, wait_for

CHART = REPOSITORY / "deploy/helm/spanseal"
IMAGE = {"image": {"repository": "registry.example.com/spanseal"}}


def helm(*arguments, values):
    command = ["helm", *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def chart(**values):
    rendered = helm("template", "spanseal", "--namespace", "agents", values=IMAGE | values)
    assert rendered.returncode == 0, rendered.stderr
    return list(yaml.safe_load_all(rendered.stdout))


def sidecar():
    return list(yaml.safe_load_all((REPOSITORY / "deploy/sidecar.yaml").read_text()))


class Etcd(Server):
    def start(self):
        self.url, peer = (f"http://{self.new_address()}" for _ in range(2))
        flags = {
            "data-dir": "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        self.launch(["etcd", *_flags(flags)], re.compile("ready to serve client requests"))
        return self


class ApiServer(Server):
    """Its namespace `agents` enforces the restricted Pod Security level."""

    def start(self, etcd):
        self.address, self._token = self.new_address(), secrets.token_hex()
        authority = trustme.CA()
        identity = authority.issue_cert("127.0.0.1")
        identity.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        self._tls = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        flags = {
            "etcd-servers": etcd.url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.address.split(":")[1],
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.pem",
            "token-auth-file": "tokens.csv",
            "service-account-issuer": f"https://{self.address}",
            "service-account-key-file": "server.pem",
            "service-account-signing-key-file": "server.pem",
        }
        self.launch(["kube-apiserver", *_flags(flags)], re.compile("Serving securely"))
        wait_for(lambda: self._ask("/livez").status == 200, "kube-apiserver to be live")

        levels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        namespace = {"metadata": {"name": "agents", "labels": levels}}
        assert self._ask("/api/v1/namespaces", namespace).status == 201
        # A controller makes this one in a whole cluster.
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        assert self.create(account).status == 201
        return self

    def create(self, manifest):
        """Unknown and repeated fields are refused."""
        return self._ask(f"{_collection(manifest)}?fieldValidation=Strict", manifest)

    def delete(self, manifest):
        path = f"{_collection(manifest)}/{manifest['metadata']['name']}"
        assert self._ask(path, method="DELETE").status == 200

    def _ask(self, path, body=None, method=None):
        return fetch(f"https://{self.address}{path}", body, self._token, self._tls, method)


def _collection(manifest):
    root = "api" if manifest["apiVersion"] == "v1" else "apis"
    return f"/{root}/{manifest['apiVersion']}/namespaces/agents/{manifest['kind'].lower()}s"


def _flags(flags):
    return [f"--{name}={value}" for name, value in flags.items()]
