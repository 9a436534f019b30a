"""Runs the spanseal container of a manifest as a process, in place of a kubelet."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from processes import DEADLINE, Server, environment

# What Kubernetes gives every pod beside a Service called spanseal, unless the pod opts out.
SERVICE_LINKS = {
    "SPANSEAL_SERVICE_HOST": "127.0.0.1",
    "SPANSEAL_SERVICE_PORT_API": "4319",
    "SPANSEAL_PORT": "tcp://127.0.0.1:4317",
    "SPANSEAL_PORT_4317_TCP": "tcp://127.0.0.1:4317",
    "SPANSEAL_API_PORT": "tcp://127.0.0.1:4319",
}


@dataclass
class Reply:
    status: int
    headers: Message
    text: str


def fetch(url, body=None, token=None, tls=None, method=None, host=None):
    """GET, or POST `body` as JSON."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = HTTPSConnection(parts.netloc, timeout=DEADLINE, context=tls)
    else:
        connection = HTTPConnection(parts.netloc, timeout=DEADLINE)
    headers = {"Content-Type": "application/json"} if body else {}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if host:
        headers["Host"] = host
    try:
        path = url.split(parts.netloc, 1)[1]
        method = method or ("POST" if body else "GET")
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read().decode())
    finally:
        connection.close()


def pod_of(manifests):
    """The Pod that the Deployment among these would make."""
    [deployment] = [manifest for manifest in manifests if manifest["kind"] == "Deployment"]
    template = deployment["spec"]["template"]
    metadata = template["metadata"] | {"name": deployment["metadata"]["name"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


class Container(Server):
    """Only paths under /etc/spanseal and the three ports differ from what the manifests say.

    `secrets` has each Secret's texts by key.
    """

    def __init__(self, folder, manifests, secrets, tls=None):
        super().__init__(folder)
        self.binary, self.tls = Path(os.environ["SPANSEAL"]).resolve(), tls
        self._addresses = {port: self.new_address() for port in (4317, 4318, 4319)}
        self.http = self._addresses[4318]
        pod = pod_of(manifests)["spec"]
        containers = pod.get("initContainers", []) + pod["containers"]
        [self.spec] = [container for container in containers if container["name"] == "spanseal"]

        maps = {m["metadata"]["name"]: m["data"] for m in manifests if m["kind"] == "ConfigMap"}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in self.spec["volumeMounts"]:
            self._mount(mount["mountPath"], volumes[mount["name"]], maps, secrets)
        self._variables = dict(SERVICE_LINKS)
        for variable in self.spec["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            value = (
                secrets[source["name"]][source["key"]] if source else self._here(variable["value"])
            )
            self._variables[variable["name"]] = value

    def start(self):
        command = [self.binary, *map(self._here, self.spec["args"])]
        listening = re.compile(r"^listening grpc=(\S+):\d+ http=(\S+):\d+ api=(\S+):\d+\n", re.M)
        self.hosts = self.launch(command, listening, **self._variables).groups()
        return self

    def probes(self):
        """The status that each of the container's probes gets."""
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}

        def status(probe):
            address = self._addresses[ports[probe["port"]]]
            url = f"{probe.get('scheme', 'HTTP').lower()}://{address}{probe['path']}"
            return fetch(url, tls=self.tls).status

        probes = {name: probe for name, probe in self.spec.items() if name.endswith("Probe")}
        return {name.removesuffix("Probe"): status(p["httpGet"]) for name, p in probes.items()}

    def ask(self, port, path, body=None, token=None, host=None):
        scheme = "https" if self.tls else "http"
        return fetch(f"{scheme}://{self._addresses[port]}{path}", body, token, self.tls, host=host)

    def send(self, run, token=None):
        return self.ask(4318, "/v1/traces", {"resourceSpans": [run.resource_spans]}, token).status

    def exec(self, *arguments):
        """What `kubectl exec` would print."""
        command, variables = [self.binary, *arguments], environment(**self._variables)
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)

    def written(self):
        """What a read-only root file system would have refused."""
        return {path.name for path in self.folder.iterdir()} - {"etc", "server.log"}

    def _mount(self, path, volume, maps, secrets):
        if source := volume.get("configMap"):
            files = {name: self._here(text) for name, text in maps[source["name"]].items()}
        else:
            source = volume["secret"]
            files = secrets[source["secretName"]]
        if "items" in source:
            files = {item["path"]: files[item["key"]] for item in source["items"]}
        folder = Path(self._here(path))
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)

    def _here(self, text):
        text = re.sub(
            r":(431[789])\b", lambda m: ":" + self._addresses[int(m[1])].split(":")[1], text
        )
        return text.replace("/etc/spanseal", f"{self.folder}/etc/spanseal")
