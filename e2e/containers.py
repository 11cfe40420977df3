"""What tests do to a container behind the agent's back, under either runtime."""

import json
import os
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness import ctr, docker, inspect, uses_containerd, wait_for


@dataclass
class Facts:
    started_at: object
    finished_at: object
    address: str
    image: str
    mounts: list[str]
    labels: dict[str, str]


def exec_command(container):
    if uses_containerd():
        return ["ctr", "task", "exec", f"--exec-id={uuid.uuid4()}", container]
    return ["docker", "exec", container]


def execute(container, *words, env=None):
    command = [*exec_command(container), *words]
    own = os.environ | (env or {})
    return subprocess.check_output(command, env=own, text=True, stdin=subprocess.DEVNULL).strip()


def kill(container):
    if uses_containerd():
        ctr("task", "kill", "--signal=KILL", container)
        wait_for(lambda: not is_running(container))
    else:
        docker("kill", container)


def is_running(container):
    if uses_containerd():
        return any(
            it.split()[::2] == [container, "RUNNING"] for it in ctr("task", "ls").splitlines()
        )
    return inspect(container)["State"]["Running"]


def remove(container):
    if uses_containerd():
        subprocess.run(
            ["ctr", "task", "rm", "--force", container], check=False, capture_output=True
        )
        ctr("container", "rm", container)
    else:
        docker("rm", "--force", container)


def oci_spec(container):
    return json.loads(ctr("container", "info", "--spec", container))


def directory(container):
    """The agent's own for it, under containerd."""
    (hosts,) = (it for it in oci_spec(container)["mounts"] if it["destination"] == "/etc/hosts")
    return Path(hosts["source"]).parent.with_name(container)


def last_line(container):
    if uses_containerd():
        lines = (directory(container) / "output.log").read_text().splitlines()
        return "".join(line.split(" ", 3)[-1] for line in lines[-1:])
    return docker("logs", "--tail=1", container)


def facts(container):
    if not uses_containerd():
        found = inspect(container)
        return Facts(
            found["State"]["StartedAt"],
            found["State"]["FinishedAt"],
            found["NetworkSettings"]["Networks"].get("bridge", {}).get("IPAddress"),
            found["Image"],
            [it["Source"] for it in found["Mounts"]],
            found["Config"]["Labels"],
        )
    own, state = (
        json.loads((directory(container) / f"{name}.json").read_text())["record"]
        for name in ("record", "state")
    )
    run, mounts = state["run"], [it["source"] for it in own["mounts"]]
    ended = run["end"] and run["end"]["at"]
    return Facts(run["started_at"], ended, run["address"], own["image_id"], mounts, own["labels"])
