"""A PostgreSQL server on loopback, in a folder that is deleted afterwards.

As a program, it runs a command beside such a server, which TEST_POSTGRES then names:

    python3 tests/peers/postgres.py cargo test --test product
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import DEADLINE, Server

READY = re.compile("database system is ready to accept connections")


class Postgres(Server):
    """`settings` go to postgresql.conf. Unless `hba` says otherwise, no user needs a password."""

    def __init__(self, folder, settings=None, hba="host all all 127.0.0.1/32 trust"):
        super().__init__(folder)
        self.address = self.new_address()
        # The server refuses to run as root, and then could not reach into the test's folder.
        self.home = Path(tempfile.mkdtemp(prefix="spanseal-postgres-"))
        self._own(self.home)
        options = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "postgres", "-A", "trust"]
        subprocess.run(self._command("initdb", *options), check=True, stdout=subprocess.DEVNULL)
        self.write("data/pg_hba.conf", f"local all all trust\n{hba}\n")
        host, self.port = self.address.split(":")
        self.settings = {
            "listen_addresses": host,
            "port": self.port,
            "unix_socket_directories": self.home,
            **(settings or {}),
        }

    def start(self):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        self.launch(self._command("postgres", *options), READY)
        return self

    def url(self, user="postgres", database="postgres"):
        return f"postgres://{user}@{self.address}/{database}"

    def write(self, name, text):
        """The path of a file that only the server can read."""
        path = self.home / name
        path.write_text(text)
        path.chmod(0o600)
        self._own(path)
        return path

    def client(self, program, *arguments, user="postgres"):
        """The command line of psql or pg_dump, over the local socket."""
        return [_program(program), "-h", self.home, "-p", self.port, "-U", user, *arguments]

    def psql(self, *arguments, user="postgres", database="postgres"):
        options = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", database]
        return self.client("psql", *options, *arguments, user=user)

    def sql(self, text, **login):
        """What the statements print. If one fails, the CalledProcessError has the message."""
        options = {"capture_output": True, "text": True, "timeout": DEADLINE, "check": True}
        return subprocess.run(self.psql(**login), input=text, **options).stdout.strip()

    def signal_all(self, number):
        pid = self.process.pid
        self.process.send_signal(number)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), number)

    def stop(self):
        """Shut down in good order, without waiting for clients."""
        assert self._end(signal.SIGINT) == 0

    def kill(self):
        """End every process at once, as in a crash. The next start recovers from the log."""
        self._end(signal.SIGQUIT)

    def close(self):
        super().close()
        shutil.rmtree(self.home)

    def _command(self, program, *arguments):
        as_owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        command = ["env", "-C", self.home, _program(program), "-D", "data", *arguments]
        return as_owner + command if os.geteuid() == 0 else command

    def _own(self, path):
        if os.geteuid() == 0:
            shutil.chown(path, "postgres", "postgres")


def _program(name):
    """Debian keeps the server's programs out of the PATH."""
    found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=shutil.which(name))
    assert found, f"{name} is missing; install PostgreSQL"
    return found


def main():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder) / "postgres", {"log_checkpoints": "off"})
        try:
            server.start()
            variables = {
                "TEST_POSTGRES": f"postgres://postgres@{server.address}",
                "TEST_POSTGRES_PID": str(server.process.pid),
            }
            return subprocess.run(sys.argv[1:], env=os.environ | variables).returncode
        finally:
            server.close()


if __name__ == "__main__":
    sys.exit(main())
