"""What the benchmarks share."""

import http.client
import json
import os
import socket
import statistics
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import ROOT, Daemon


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Beside the build, because a temporary directory may be in memory, where fsync is free."""
    return tempfile.TemporaryDirectory(dir=ROOT / "target")


class Docker(http.client.HTTPConnection):
    """The Engine API on a kept connection, so that no client's start-up pads the baseline."""

    def connect(self) -> None:
        host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(host.removeprefix("unix://"))

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body)
        self.request(method, path, data, {"Content-Type": "application/json"})
        response = self.getresponse()
        text = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {text!r}")
        return json.loads(text or "null")

    def started_at(self, container: str) -> float:
        state = self.call("GET", f"/containers/{container}/json")["State"]
        return datetime.fromisoformat(state["StartedAt"]).timestamp()


def pss_mib(daemon: Daemon) -> float:
    assert daemon.process is not None
    lines = Path(f"/proc/{daemon.process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def spread(seconds: list[float]) -> str:
    low, median, high = (1000 * each for each in statistics.quantiles(seconds, n=4))
    return f"median {median:.0f} ms, quartiles {low:.0f} to {high:.0f}"
