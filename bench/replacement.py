"""How soon a killed container is back: in a service, and under Docker's `restart=always`."""

import os
import signal
import statistics
import sys
import time
from pathlib import Path

from harness import IDLE, IMAGE, Daemon, wait_for
from measuring import Docker, scratch, spread

PAIRS = 20
# Both slow down for a container that dies within 10 s of its start.
REST_SECONDS = 5.5
MOST_RATIO = 1.3
COMMAND = ["sh", "-c", IDLE]
MEMORY_MIB = 16


def crash(docker: Docker, container: str) -> float:
    """To Docker, `docker kill` is a stop that its restart policy must respect."""
    pid = docker.call("GET", f"/containers/{container}/json")["State"]["Pid"]
    killed_at = time.time()
    os.kill(pid, signal.SIGKILL)
    time.sleep(REST_SECONDS)
    return killed_at


def measure(up: Daemon, docker: Docker, bare: str) -> bool:
    ecs = up.client()
    app = {"name": "app", "image": IMAGE, "command": COMMAND, "memory": MEMORY_MIB}
    ecs.register_task_definition(family="bench", containerDefinitions=[app])
    ecs.create_service(serviceName="bench", taskDefinition="bench", desiredCount=1)
    (current,) = wait_for(up.containers)
    time.sleep(2 * REST_SECONDS)
    theirs, ours = [], []
    for _ in range(PAIRS):
        killed_at = crash(docker, bare)
        theirs.append(docker.started_at(bare) - killed_at)
        killed_at = crash(docker, current)
        (current,) = wait_for(up.containers)
        ours.append(docker.started_at(current) - killed_at)

    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"Kill to start, restart=always: {spread(theirs)}")
    print(f"Kill to start, a service:      {spread(ours)}")
    print(f"Ratio of the medians:          {ratio:.2f} (target: at most {MOST_RATIO})")
    return ratio <= MOST_RATIO


def main() -> int:
    if os.geteuid() != 0:
        sys.exit("Signalling a container's process needs root.")
    docker = Docker("docker")
    host = {"Memory": MEMORY_MIB << 20, "RestartPolicy": {"Name": "always"}}
    body = {"Image": IMAGE, "Cmd": COMMAND, "HostConfig": host}
    with scratch() as directory:
        up = Daemon("up", Path(directory), profile="release")
        bare = docker.call("POST", "/containers/create", body)["Id"]
        try:
            docker.call("POST", f"/containers/{bare}/start")
            return 0 if measure(up.start(), docker, bare) else 1
        finally:
            docker.call("DELETE", f"/containers/{bare}?force=true")
            up.destroy()


if __name__ == "__main__":
    sys.exit(main())
