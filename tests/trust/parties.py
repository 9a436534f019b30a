"""Those who vouch for a ledger in the tests, and small helpers to ask them."""

import json
import os
import re
import subprocess
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from processes import DEADLINE, Server, environment
from senders import Run, send

STAMPING = "extendedKeyUsage = critical, timeStamping"
RSA = ["-newkey", "rsa:2048"]
P256, P384 = (["-newkey", "ec", "-pkeyopt", f"ec_paramgen_curve:P-{size}"] for size in (256, 384))


def execute(*command, stdin=b"", cwd=None):
    return subprocess.run(
        command, input=stdin, cwd=cwd, env=environment(), capture_output=True, timeout=DEADLINE
    )


def ask(address, path, body=None, headers=None):
    """The status and the body of a GET, or with `body` of a POST."""
    connection = HTTPConnection(address, timeout=DEADLINE)
    try:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def sealed_bundle(spanseal):
    """Send a run to a running server, and return the path of its verified bundle."""
    run = Run()
    assert send(spanseal, run) == 200
    spanseal.evidence(run.id)
    return spanseal.folder / f"{run.id}.json"


def judge(spanseal, bundle, *flags, status=0):
    """What `spanseal verify` says of a file."""
    flags = ["--key", spanseal.folder / "issuer.pem", "--json", *flags]
    return json.loads(spanseal.cli("verify", bundle, *flags, status=status))


class Witness(Server):
    """`spanseal witness`."""

    def start(self, spanseal):
        """Cosign this instance's log, and have it submit here."""
        spanseal.cli("key", "public")
        self.log_key = spanseal.cli("ledger", "key").strip()
        self.address = self.new_address()
        self.key = self._launch(spanseal)
        self.policy = self.folder / "policy"
        self.policy.write_text(f"log {self.log_key}\nwitness w {self.key}\nquorum w\n")
        witness = {"endpoint": f"http://{self.address}", "key": self.key}
        spanseal.config["ledger"] = {"witnesses": [witness], "interval": "100ms", "timeout": "30s"}
        return self

    def _launch(self, _spanseal):
        binary = Path(os.environ["SPANSEAL"]).resolve()
        command = [binary, "witness", "--listen", self.address, "--log", self.log_key]
        return self.launch(command, re.compile(r"key=(\S+)\n"))[1]


class Tracekit(Witness):
    """The public witness of tracekit-ai."""

    def _launch(self, spanseal):
        command = [Path(sys.executable).with_name("tracekit"), "public-witness"]
        made = execute(*command, "init", "--home", self.folder, "--name", "example.org/witness")
        host, port = self.address.split(":")
        serve = [*command, "serve", "--home", self.folder, "--host", host, "--port", port]
        self.launch(serve, re.compile("listening on"))
        checkpoint = spanseal.cli("ledger", "checkpoint")
        log = {"origin": checkpoint.split()[0], "vkey": self.log_key, "checkpoint": checkpoint}
        assert ask(self.address, "/register", log) == (200, "registered\n")
        return made.stdout.decode().strip()


class Authority:
    """`openssl ts` behind HTTP, with a root, an intermediate and a signing certificate."""

    def __init__(self, folder, key=P256, digest="sha256", certificate_id="sha256"):
        self.folder, self.key, self.root = folder, key, folder / "root.pem"
        self.tamper = None
        folder.mkdir()
        (folder / "serial").write_text("01\n")
        (folder / "tsa.cnf").write_text(
            "[tsa]\ndefault_tsa = test\n[test]\nserial = serial\ndefault_policy = 1.2.3.4\n"
            f"digests = sha256\nsigner_digest = {digest}\ness_cert_id_alg = {certificate_id}\n"
            "accuracy = secs:1, millisecs:500\nclock_precision_digits = 3\ntsa_name = yes\n"
            "[req]\ndistinguished_name = name\n[name]\n"
        )
        self.certify("root", None, "basicConstraints = critical, CA:true")
        self.certify("middle", "root", "basicConstraints = critical, CA:true")
        self.certify("signer", "middle", STAMPING)
        self._server = HTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}/tsa"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def openssl(self, *arguments, stdin=b""):
        done = execute("openssl", *arguments, stdin=stdin, cwd=self.folder)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def certify(self, name, issuer, *extensions):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-config", "tsa.cnf"]
        signer = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
        added = [word for extension in extensions for word in ("-addext", extension)]
        subject = ["-subj", f"/CN={name}"]
        self.openssl("req", "-x509", "-noenc", *self.key, *subject, *files, *signer, *added)

    def answer(self, query):
        (self.folder / "query").write_bytes(query)
        signer = ["-signer", "signer.pem", "-inkey", "signer.key", "-chain", "middle.pem"]
        return self.openssl("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query", *signer)

    def stamp(self, data):
        return self.answer(self.openssl("ts", "-query", "-sha256", "-cert", stdin=data))

    def signed_again(self, response, signer, edit=lambda info: info):
        """The same statement under another certificate, which `openssl ts` might refuse to use."""
        (self.folder / "response").write_bytes(response)
        token = self.openssl("ts", "-reply", "-config", "tsa.cnf", "-in", "response", "-token_out")
        info = self.openssl("cms", "-verify", "-noverify", "-binary", "-inform", "DER", stdin=token)
        token = self.openssl(
            *["cms", "-sign", "-cades", "-nodetach", "-binary", "-outform", "DER"],
            *["-econtent_type", "1.2.840.113549.1.9.16.1.4", "-certfile", "middle.pem"],
            *["-signer", f"{signer}.pem", "-inkey", f"{signer}.key"],
            stdin=edit(info),
        )
        body = bytes.fromhex("3003020100") + token
        return b"\x30\x82" + len(body).to_bytes(2) + body

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _handler(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.headers["Content-Type"] == "application/timestamp-query"
                query = self.rfile.read(int(self.headers["Content-Length"]))
                response = (authority.tamper or authority.answer)(query)
                self.send_response(200)
                self.send_header("Content-Type", "application/timestamp-reply")
                self.end_headers()
                self.wfile.write(response)

        return Handler
