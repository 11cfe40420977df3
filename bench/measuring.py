"""What the benchmarks share."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import ROOT, Daemon


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Beside the build, because a temporary directory may be in memory, where fsync is free."""
    return tempfile.TemporaryDirectory(dir=ROOT / "target")


def call_json(connection: http.client.HTTPConnection, method: str, path: str, body: object) -> Any:
    data = None if body is None else json.dumps(body)
    connection.request(method, path, data, {"Content-Type": "application/json"})
    response = connection.getresponse()
    text = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{method} {path}: {text!r}")
    return json.loads(text or "null")


class Docker(http.client.HTTPConnection):
    """The Engine API on a kept connection, so that no client's start-up pads the baseline."""

    def connect(self) -> None:
        host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(host.removeprefix("unix://"))

    def call(self, method: str, path: str, body: object = None) -> Any:
        return call_json(self, method, path, body)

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


def await_quiet() -> None:
    """For up to five seconds, until less than a quarter of a core is busy."""

    def busy() -> int:
        ticks = [int(it) for it in Path("/proc/stat").read_text().split()[1:8]]
        return sum(ticks) - ticks[3] - ticks[4]

    for _ in range(25):
        before = busy()
        time.sleep(0.2)
        if busy() - before < 0.05 * os.sysconf("SC_CLK_TCK"):
            return


class Targets:
    """Prints each figure beside its target. `status` is what to exit with."""

    status = 0

    def at_most(self, what: str, figure: float, most: float) -> None:
        self.judge(f"{what}: {figure:.2f} (target: at most {most})", figure <= most)

    def at_least(self, what: str, figure: float, least: float) -> None:
        self.judge(f"{what}: {figure:.2f} (target: at least {least})", figure >= least)

    def judge(self, line: str, is_met: bool) -> None:
        print(line + ("" if is_met else " MISSED"), flush=True)
        self.status |= not is_met


@dataclass
class Load:
    """One request, to be sent again and again. Under `wrk`, an `@ID@` in its body is new each time."""

    url: str
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def signed(cls, server: Daemon, operation: str, body: object) -> "Load":
        """Signed once, so that the client costs next to nothing. The server checks it each time."""
        headers = {
            "Host": urlsplit(server.url).netloc,
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": f"AmazonEC2ContainerServiceV20141113.{operation}",
        }
        request, variables = (
            AWSRequest("POST", f"{server.url}/", headers, json.dumps(body)),
            server.variables(),
        )
        key = Credentials(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
        SigV4Auth(key, "ecs", "us-east-1").add_auth(request)
        return cls(request.url, json.dumps(body), dict(request.headers))

    def send(self) -> float:
        """Gives its seconds, on a new connection."""
        began, parts = time.monotonic(), urlsplit(self.url)
        with closing(http.client.HTTPConnection(parts.netloc)) as connection:
            connection.request("POST", parts.path, self.body.encode(), self.headers)
            reply = connection.getresponse()
            text = reply.read()
            assert reply.status == 200, text
        return time.monotonic() - began

    def rate(self) -> float:
        """Replies a second, on 16 connections for 4 s."""
        script = f"""
            wrk.method, sent = "{"POST" if self.body else "GET"}", 0
            function request()
              sent = sent + 1
              return wrk.format(nil, nil, nil, (([==[{self.body}]==]):gsub("@ID@", "{uuid.uuid4()}-" .. sent)))
            end
            function done(all) print(all.errors.status + all.errors.timeout, all.requests / all.duration * 1e6) end
        """
        headers = [f"--header={name}: {value}" for name, value in self.headers.items()]
        with tempfile.NamedTemporaryFile("w") as file:
            print(script, file=file, flush=True)
            await_quiet()
            command = ["wrk", "-t1", "-c16", "-d4s", f"--script={file.name}", *headers, self.url]
            errors, rate = subprocess.check_output(command, text=True).split()[-2:]
        assert errors == "0", f"{errors} requests to {self.url} failed"
        return float(rate)
