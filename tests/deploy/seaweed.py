"""SeaweedFS as an S3 server on loopback, with one bucket and static credentials."""

import json
import re

from pods import fetch
from processes import Server

BUCKET = "evidence"
CREDENTIALS = {"access_key_id": "spanseal-test", "secret_access_key": "test-secret-of-spanseal"}


class Seaweed(Server):
    def __init__(self, folder):
        super().__init__(folder)
        services = ("master", "volume", "filer", "s3")
        flags = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        self._addresses = {flag: self.new_address() for flag in flags}
        self.endpoint = f"http://{self._addresses['s3.port']}"
        self._files = f"http://{self._addresses['filer.port']}/buckets/{BUCKET}"

    def start(self):
        key = dict(zip(("accessKey", "secretKey"), CREDENTIALS.values(), strict=True))
        # All that delivery needs is the right to write.
        identity = {"name": "spanseal", "credentials": [key], "actions": ["Write"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.minFreeSpace=0"),
            *("-master.raftHashicorp", "-master.electionTimeout=1s"),
            *("-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{flag}={address.split(':')[1]}" for flag, address in self._addresses.items()),
        ]
        self.launch(command, re.compile("Start Seaweed S3 API Server"))
        assert fetch(f"{self._files}/", method="POST").status == 201
        return self

    def get(self, name):
        """An object's text, read past the S3 interface, or None."""
        reply = fetch(f"{self._files}/{name}")
        return reply.text if reply.status == 200 else None
