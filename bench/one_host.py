"""What Homeport costs on one host: time over bare Docker, and memory at rest."""

import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import IDLE, IMAGE, Daemon, wait_for
from measuring import Docker, pss_mib, scratch, spread

PAIRS = 40
WARM_UP_PAIRS = 3
IDLE_SECONDS = 15
MOST_RATIO = 1.2
MOST_IDLE_MIB = 30
COMMAND = ["sh", "-c", IDLE]
MEMORY_MIB = 16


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
    with scratch() as directory:
        up = Daemon("up", Path(directory), profile="release")
        try:
            return 0 if measure(up.start()) else 1
        finally:
            up.destroy()


if __name__ == "__main__":
    sys.exit(main())
