"""Servers as child processes, ports for them, and waiting without fixed sleeps."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
DEADLINE = 60


def wait_for(probe, what):
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + DEADLINE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited {DEADLINE} s for {what}"
        time.sleep(0.03)
    return found


@functools.cache
def built(script, *arguments):
    """What one of the build scripts in this folder prints."""
    return subprocess.check_output([HERE / script, *arguments], text=True).strip()


def environment(**variables):
    """This process's environment, without the settings that would redirect a peer."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OTEL_", "SPANSEAL_")) and not name.lower().endswith("_proxy")
    }
    return inherited | variables


def reserve_port():
    """A socket that keeps a loopback port from other programs, also while its server is down.

    It never listens, so a server that sets SO_REUSEADDR can bind the port beside it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


@contextlib.contextmanager
def servers_in(folder):
    """Gives a function that makes servers, each in a folder under this one, and ends them."""
    servers = []

    def make_server(kind, name, *arguments, **keywords):
        servers.append(kind(folder / name, *arguments, **keywords))
        return servers[-1]

    yield make_server
    for server in reversed(servers):
        server.close()


class Server:
    """A process that runs in its own folder, logs there, and can be stopped and started again."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self._ports = []
        folder.mkdir(parents=True)
        self._log = folder / "server.log"
        self._log.touch()

    def new_address(self):
        """A `host:port` that stays this server's across restarts."""
        self._ports.append(reserve_port())
        return "{}:{}".format(*self._ports[-1].getsockname())

    def launch(self, command, ready, **variables):
        """Start `command`, and return the match once its output matches the pattern `ready`."""
        assert self.process is None, "the server is already running"
        earlier = len(self.log())
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def announced():
            assert self.process.poll() is None, f"{command[0]} ended:\n{self.log()}"
            return ready.search(self.log()[earlier:])

        return wait_for(announced, f"{command[0]} to start")

    def log(self):
        return self._log.read_text(errors="replace")

    def bytes_read(self):
        """All that the process has read so far, from sockets too."""
        lines = Path(f"/proc/{self.process.pid}/io").read_text().splitlines()
        return int(dict(line.split(": ") for line in lines)["rchar"])

    def stop(self):
        """Stop in good order, with SIGTERM."""
        status = self._end(signal.SIGTERM)
        assert status == 0, f"exit status {status}:\n{self.log()}"

    def kill(self):
        self._end(signal.SIGKILL)

    def close(self):
        if self.process:
            self.kill()
        for holder in self._ports:
            holder.close()
        # pytest shows this when the test has failed.
        print(f"--- {self._log}\n{self.log()[-4000:]}")

    def _end(self, signal_number):
        self.process.send_signal(signal_number)
        status = self.process.wait(DEADLINE)
        self.process = None
        return status
