"""How soon an agent sends the stop signal, and its memory with thirty tasks."""

import json
import shutil
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import IDLE, IMAGE, Daemon, docker_events, wait_for
from measuring import Docker, pss_mib, scratch, spread

TASKS = 30
SAMPLES = 10
MOST_SECONDS = 0.1
MOST_MIB = 20


def described(ecs: Any, arn: str, status: str) -> Any:
    def check() -> Any:
        task = ecs.describe_tasks(tasks=[arn])["tasks"][0]
        return task["lastStatus"] == status and task

    return wait_for(check)


def signalled_at(ecs: Any, arn: str, since: float) -> float:
    """When Docker recorded that it had sent the signal."""
    # Polling would take processor time from what is being measured.
    time.sleep(0.5)
    container = described(ecs, arn, "STOPPED")["containers"][0]["runtimeId"]
    events = docker_events(since, f"--filter=container={container}", "--filter=event=kill")
    return float(events[0]["timeNano"]) / 1e9


def after_stop_task(ecs: Any, arn: str) -> float:
    began = time.time()
    ecs.stop_task(task=arn)
    return signalled_at(ecs, arn, began) - began


def after_reconnection(ecs: Any, arn: str, server: Daemon, agent: Daemon) -> float:
    """From the server's log line, so that it includes all of the agent's own catching up."""
    began = time.time()
    agent.stop()
    ecs.stop_task(task=arn)
    agent.start()
    signalled = signalled_at(ecs, arn, began)
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    connections = [line for line in lines if line["message"] == "an agent has connected"]
    return signalled - datetime.fromisoformat(connections[-1]["timestamp"]).timestamp()


def measure(server: Daemon, agent: Daemon) -> bool:
    ecs = server.client()
    wait_for(lambda: "an agent has connected" in server.log.read_text())
    app = {"name": "app", "image": IMAGE, "command": ["sh", "-c", IDLE], "memory": 16}
    ecs.register_task_definition(family="bench", containerDefinitions=[app])

    def start() -> str:
        arn: str = ecs.run_task(taskDefinition="bench")["tasks"][0]["taskArn"]
        described(ecs, arn, "RUNNING")
        return arn

    tasks = [start() for _ in range(TASKS)]
    time.sleep(5)
    memory = pss_mib(agent)

    stops, returns = [], []
    for _ in range(SAMPLES):
        stops.append(after_stop_task(ecs, tasks.pop(0)))
        tasks.append(start())
        returns.append(after_reconnection(ecs, tasks.pop(0), server, agent))
        tasks.append(start())

    version = Docker("docker").call("GET", "/version")["Version"]
    print(f"Docker {version}, {TASKS} tasks running, {SAMPLES} stops of each kind")
    for name, seconds in [("StopTask", stops), ("Reconnection", returns)]:
        print(f"{name} to signal: {spread(seconds)}, worst {1000 * max(seconds):.0f}")
    print(f"Target: each within {1000 * MOST_SECONDS:.0f} ms")
    print(f"Agent: {memory:.1f} MiB PSS (target: under {MOST_MIB})")
    return max(stops + returns) <= MOST_SECONDS and memory < MOST_MIB


def main() -> int:
    with scratch() as first, scratch() as second:
        server = Daemon("server", Path(first), "--log-format=json", profile="release").start()
        agent = Daemon("agent", Path(second), env=server.variables(), profile="release")
        # A copy, or the server would pay for half of the agent's code.
        agent.binary = Path(shutil.copy(agent.binary, second))
        try:
            return 0 if measure(server, agent.start()) else 1
        finally:
            agent.destroy()
            server.destroy()


if __name__ == "__main__":
    sys.exit(main())
