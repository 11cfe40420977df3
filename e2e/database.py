"""Debian's PostgreSQL, and servers that share it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import Daemon, free_port, http_get, wait_for

PASSWORD = "hush-5f1c"
NOBODY = 65534


def program(name: str) -> str:
    """Debian keeps them off the path."""
    return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))


class Postgres:
    """It listens on `host`, in the namespace that `wrapper` enters. `size` gives it a disk of its own."""

    def __init__(
        self, host: str = "127.0.0.1", wrapper: Sequence[str] = (), size: str | None = None
    ) -> None:
        self.host, self.port, self.wrapper = host, free_port(), list(wrapper)
        self.directory = Path(tempfile.mkdtemp(prefix="pg"))
        self.data = self.directory / "data"
        self.data.mkdir()
        if size:
            subprocess.run(["mount", "-ttmpfs", f"-osize={size}", "pg", self.data], check=True)
        self.user: list[str] = []
        if os.geteuid() == 0:
            self.user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            for path in (self.directory, self.data):
                os.chown(path, NOBODY, NOBODY)
        flags = ["--no-sync", "--username=admin", "--encoding=UTF8", "--locale=C", "data"]
        command = [*self.user, program("initdb"), *flags]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)
        (self.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all all all scram-sha-256"
        )
        self.settings = {"max_wal_size": "64MB", "min_wal_size": "32MB"}
        self.start()
        self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")

    def launch(self) -> None:
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        flags += ["-h", self.host, "-p", str(self.port), "-k", str(self.directory)]
        command = [*self.wrapper, *self.user, program("postgres"), "-D", "data", *flags]
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.directory, stderr=log)

    def start(self) -> None:
        self.launch()
        wait_for(self.revive)

    def revive(self) -> bool:
        """Starts it again if it has ended, as systemd would. Returns whether it answers."""
        if self.process.poll() is not None:
            self.launch()
        return not subprocess.run(
            self.client("pg_isready"), check=False, capture_output=True
        ).returncode

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGQUIT is a crash, from which it must recover."""
        self.process.send_signal(how)
        self.process.wait(60)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        parent = self.process.pid
        os.kill(parent, signal.SIGSTOP)
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()

        def signal_children(how: signal.Signals) -> None:
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(child), how)

        signal_children(signal.SIGSTOP)
        try:
            yield
        finally:
            signal_children(signal.SIGCONT)
            os.kill(parent, signal.SIGCONT)

    def client(self, name: str, database: str = "postgres") -> list[str]:
        place = [f"--host={self.directory}", f"--port={self.port}"]
        return [program(name), *place, "--username=admin", f"--dbname={database}"]

    def sql(self, text: str, database: str = "postgres") -> str:
        command = [*self.client("psql", database), "-qAt", "--set=ON_ERROR_STOP=1"]
        return subprocess.check_output(command, input=text, text=True).strip()

    def create(self, name: str) -> str:
        """An empty database, whose owner has no other rights. Returns its URL."""
        self.sql(f"CREATE DATABASE {name} OWNER app")
        return f"postgres://app:{PASSWORD}@{self.host}:{self.port}/{name}"

    def close(self) -> None:
        self.stop(signal.SIGQUIT)
        if self.data.is_mount():
            subprocess.run(["umount", "--lazy", self.data], check=True)
        shutil.rmtree(self.directory)


def give_keys(first: Daemon, other: Daemon) -> Daemon:
    shutil.copytree(first.data / "server", other.data / "server")
    return other


def metric(server: Daemon, name: str) -> float | None:
    lines = (http_get(f"{server.url}/metrics") or (0, ""))[1].splitlines()
    found = [line.split()[1] for line in lines if line.startswith(f"homeport_{name} ")]
    return float(found[0]) if found else None


def leader(servers: Sequence[Daemon]) -> Daemon:
    return wait_for(lambda: next((it for it in servers if metric(it, "leader")), None))
