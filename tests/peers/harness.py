"""Drives the spanseal binary that $SPANSEAL names, as an operator and a client would."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from processes import DEADLINE, Server, environment, wait_for

CANARY = "CANARY"
LISTENING = re.compile(r"^listening grpc=(\S+) http=(\S+) api=(\S+)\n", re.MULTILINE)

# Quick timers, and an agreement under which the test agents' runs are safe.
DEFAULT_CONFIG = {
    "seal": {"grace": "200ms"},
    "drain": "0s",
    "policies": [
        {
            "name": "support",
            "services": ["support-agent"],
            "allowed_tools": ["find_order", "charge_card", "refund_order", "close_account"],
            "approval_required": ["refund_order", "close_account"],
        }
    ],
}


@dataclass
class Evidence:
    """The parts of a bundle that `spanseal verify` has accepted."""

    header: dict
    calls: list[dict]
    receipt: dict
    disclosures: list[dict]

    def lines(self):
        return [(c["tool"], c["call_id"], c["outcome"], c["approved"]) for c in self.calls]


class Spanseal(Server):
    """One data folder with its configuration, its command line and at most one server.

    `config` replaces top-level keys of DEFAULT_CONFIG; `options`, such as a `--store`, go to
    every command. Changes to `self.config` apply from the next command.
    """

    def __init__(self, folder, config=None, options=()):
        super().__init__(folder)
        self.binary = Path(os.environ["SPANSEAL"]).resolve()
        self.data = folder / "data"
        self.config = DEFAULT_CONFIG | (config or {})
        self.options = list(options)
        self.grpc, self.http, self.api = (self.new_address() for _ in range(3))

    def serve(self, *flags):
        addresses = ["--grpc", self.grpc, "--http", self.http, "--api", self.api]
        announced = self.launch(self._command("serve", *addresses, *flags), LISTENING)
        assert announced.groups() == (self.grpc, self.http, self.api)
        return self

    def cli(self, *arguments, status=0):
        """Run a command on this data folder, and return its standard output."""
        return self._run(self._command(*arguments), status)

    def runs(self):
        return [json.loads(line) for line in self.cli("runs", "--json").splitlines()]

    def wait_sealed(self, run_id, call_count=None):
        """The run's row, once it is sealed. `call_count` waits out revisions with fewer calls."""

        def sealed():
            for run in self.runs():
                if run["run_id"] == run_id and run["state"] == "sealed":
                    return call_count in (None, run["call_count"]) and run
            return None

        return wait_for(sealed, f"run {run_id} to be sealed")

    def wait_all_sealed(self, count):
        """The rows of all runs, once at least `count` exist and all are sealed."""

        def sealed():
            runs = self.runs()
            return len(runs) >= count and all(run["state"] == "sealed" for run in runs) and runs

        return wait_for(sealed, f"{count} runs to be sealed")

    def evidence(self, run_id, call_count=None):
        """Wait for the seal, export the run and verify it."""
        self.wait_sealed(run_id, call_count)
        bundle = self.folder / f"{run_id}.json"
        self.cli("export", run_id, "--out", bundle)
        return self.verify(bundle)

    def verify(self, bundle, *flags):
        """Verify a bundle against this issuer's key."""
        key = self.folder / "issuer.pem"
        key.write_text(self.cli("key", "public"))
        self._run([self.binary, "verify", bundle, "--key", key, *flags], status=0)
        parts = json.loads(bundle.read_text())
        manifest = parts["manifest"] or "{}"
        header, *calls = map(json.loads, manifest.rstrip("\n").split("\n"))
        return Evidence(header, calls, parts["receipt"]["payload"], parts["disclosures"])

    def disclose(self, run_id, seq, *fields):
        """The verified originals of these fields of one call, as canonical text by field."""
        bundle = self.folder / "disclosure.json"
        flags = [f"--field={field}" for field in fields]
        self.cli("disclose", run_id, str(seq), *flags, "--out", bundle)
        opened = self.verify(bundle).disclosures
        bundle.unlink()
        return {item["field"]: item["canonical"] for item in opened}

    def _command(self, *arguments):
        # JSON is YAML.
        config = self.folder / "spanseal.yaml"
        config.write_text(json.dumps(self.config, indent=2))
        return [self.binary, *arguments, "--data", self.data, "--config", config, *self.options]

    def _run(self, command, status):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=environment(),
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert done.returncode == status, f"{command[1:]}\n{done.stdout}{done.stderr}"
        return done.stdout


def files_with_canary(folder, canary=CANARY):
    """The files under `folder` in which the canary is readable."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files, f"{folder} has no files to search"
    return [path for path in files if canary.encode() in path.read_bytes()]
