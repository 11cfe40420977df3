"""What the benchmarks share."""

import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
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

    def tenfold(self, what: str, small: list[float], large: list[float]) -> None:
        """Each is the memory, the time of a read, and that of a page."""
        for at, (name, most) in enumerate([("memory", 10), ("a read", 2), ("a page", 2)]):
            self.at_most(f"Ten times the {what}: {name}, times", large[at] / small[at], most)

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

    def connect(self) -> socket.socket:
        parts = urlsplit(self.url)
        return socket.create_connection((parts.hostname, parts.port or 80))

    @cached_property
    def message(self) -> bytes:
        parts, body = urlsplit(self.url), self.body.encode()
        headers = {"Host": parts.netloc, "Content-Length": len(body)} | self.headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST {parts.path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def exchange(self, connection: socket.socket) -> bytes:
        """With no HTTP library, which would take longer than the server does."""
        connection.sendall(self.message)
        reply, length = b"", None
        while length is None or len(reply) < length:
            more = connection.recv(1 << 16)
            assert more, "the server hung up"
            reply += more
            if found := re.search(rb"(?is)content-length: (\d+).*?\r\n\r\n", reply):
                length = found.end() + int(found[1])
        assert reply.startswith(b"HTTP/1.1 200"), reply
        return reply.partition(b"\r\n\r\n")[2]

    def send(self) -> float:
        """Gives its seconds, on a new connection."""
        began = time.monotonic()
        with self.connect() as connection:
            self.exchange(connection)
        return time.monotonic() - began

    def flood(self, connections: int, seconds: int) -> tuple[float, int]:
        """Gives the replies a second, and how many were errors."""
        script = f"""
            wrk.method, wrk.body, sent = "{"POST" if self.body else "GET"}", [==[{self.body}]==], 0
            function done(all) print(all.requests / all.duration * 1e6, all.errors.status + all.errors.timeout) end
        """
        if "@ID@" in self.body:
            script += f"""
                function request()
                  sent = sent + 1
                  return wrk.format(nil, nil, nil, (wrk.body:gsub("@ID@", "{uuid.uuid4()}-" .. sent)))
                end
            """
        flags = [f"--header={name}: {value}" for name, value in self.headers.items()]
        flags += ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
        with tempfile.NamedTemporaryFile("w") as file:
            print(script, file=file, flush=True)
            command = ["wrk", *flags, f"--script={file.name}", self.url]
            rate, errors = subprocess.check_output(command, text=True).split()[-2:]
        return float(rate), int(errors)

    def rate(self) -> float:
        """Replies a second, on 16 connections for 4 s."""
        await_quiet()
        rate, errors = self.flood(16, 4)
        assert not errors, f"{errors} requests to {self.url} failed"
        return rate


def send_all(loads: list[Load], connections: int = 8) -> list[bytes]:
    """On kept connections. The replies are in no order."""

    def send(first: int) -> list[bytes]:
        with loads[0].connect() as connection:
            return [load.exchange(connection) for load in loads[first::connections]]

    with ThreadPoolExecutor(connections) as pool:
        return [reply for replies in pool.map(send, range(connections)) for reply in replies]


def status_mib(server: Daemon, name: str) -> float:
    assert server.process
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(it.split()[1]) for it in lines if it.startswith(name)) / 1024
