"""What Homeport costs on one host: time over bare Docker, and memory at rest."""

import http.client
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import IDLE, IMAGE, Daemon, wait_for

PAIRS = 40
WARM_UP_PAIRS = 3
IDLE_SECONDS = 15
MOST_RATIO = 1.2
MOST_IDLE_MIB = 30
COMMAND = ["sh", "-c", IDLE]
MEMORY_MIB = 16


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


def bare_start(docker: Docker) -> float:
    body = {"Image": IMAGE, "Cmd": COMMAND, "HostConfig": {"Memory": MEMORY_MIB << 20}}
    began = time.time()
    container = docker.call("POST", "/containers/create", body)["Id"]
    try:
        docker.call("POST", f"/containers/{container}/start")
        return docker.started_at(container) - began
    finally:
        docker.call("DELETE", f"/containers/{container}?force=true")


def homeport_start(docker: Docker, ecs: Any) -> float:
    began = time.time()
    arn = ecs.run_task(taskDefinition="bench")["tasks"][0]["taskArn"]

    def container(status: str) -> Any:
        task = ecs.describe_tasks(tasks=[arn])["tasks"][0]
        return task["lastStatus"] == status and task["containers"][0]["runtimeId"]

    # Polling would take processor time from the start that is being measured.
    time.sleep(1)
    runtime_id = wait_for(lambda: container("RUNNING"))
    took = docker.started_at(runtime_id) - began
    ecs.stop_task(task=arn)
    wait_for(lambda: container("STOPPED"))
    docker.call("DELETE", f"/containers/{runtime_id}")
    return took


def pss_mib(up: Daemon) -> float:
    assert up.process is not None
    lines = Path(f"/proc/{up.process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def spread(seconds: list[float]) -> str:
    low, median, high = (1000 * each for each in statistics.quantiles(seconds, n=4))
    return f"median {median:.0f} ms, quartiles {low:.0f} to {high:.0f}"


def measure(up: Daemon) -> bool:
    time.sleep(IDLE_SECONDS)
    idle = pss_mib(up)

    docker, ecs = Docker("docker"), up.client()
    app = {"name": "app", "image": IMAGE, "command": COMMAND, "memory": MEMORY_MIB}
    ecs.register_task_definition(family="bench", containerDefinitions=[app])
    bare, ours = [], []
    # In turns and after equal rests, so that a busy moment of the machine falls on both.
    for _ in range(WARM_UP_PAIRS + PAIRS):
        time.sleep(0.3)
        bare.append(bare_start(docker))
        time.sleep(0.3)
        ours.append(homeport_start(docker, ecs))
    bare, ours = bare[WARM_UP_PAIRS:], ours[WARM_UP_PAIRS:]
    ratio = statistics.median(ours) / statistics.median(bare)

    version = docker.call("GET", "/version")["Version"]
    print(f"{os.cpu_count()} cores, Docker {version}, {PAIRS} starts of each kind")
    print(f"Docker create and start:    {spread(bare)}")
    print(f"RunTask to container start: {spread(ours)}")
    print(f"Ratio of the medians:       {ratio:.2f} (target: at most {MOST_RATIO})")
    print(f"`up` at rest:               {idle:.1f} MiB PSS (target: under {MOST_IDLE_MIB})")
    print(f"`up` after the starts:      {pss_mib(up):.1f} MiB PSS")
    return ratio <= MOST_RATIO and idle < MOST_IDLE_MIB


def main() -> int:
    # Beside the build, because a temporary directory may be in memory, where fsync is free.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent.parent / "target") as directory:
        up = Daemon("up", Path(directory), profile="release")
        try:
            return 0 if measure(up.start()) else 1
        finally:
            up.destroy()


if __name__ == "__main__":
    sys.exit(main())
