"""One server with up to a million tasks on 10,000 simulated agents, restarted at 300,000."""

import os
import signal
import statistics
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from contenders import register, start_homeport
from harness import Daemon, wait_for
from measuring import Load, Targets, scratch

TASKS_OF_A_HOST = 100
TASKS_OF_A_SERVICE = 1000
HOSTS_OF_A_PROCESS = 2500
IDLE_SECONDS = 20


class Installation:
    def __init__(self, cleanup: ExitStack, home: Path, hosts: int) -> None:
        self.server, self.hosts, self.services = start_homeport(cleanup, home, "server"), hosts, 0
        self.ecs = self.server.client()
        self.ecs.create_cluster(clusterName="default")
        self.definition = register(self.ecs, "app")
        for first in range(0, hosts, HOSTS_OF_A_PROCESS):
            count = min(HOSTS_OF_A_PROCESS, hosts - first)
            cleanup.enter_context(
                self.server.fleet(f"--first={first}", f"--hosts={count}", "--seconds=1800")
            )

    def running(self) -> int:
        return int(self.ecs.describe_clusters()["clusters"][0]["runningTasksCount"])

    def grow(self, tasks: int) -> tuple[float, float]:
        """Gives the seconds until all run, and a read's 99th percentile meanwhile."""
        read, latencies, done = (
            Load.signed(self.server, "DescribeTaskDefinition", {"taskDefinition": "app"}),
            [],
            threading.Event(),
        )

        def keep_reading() -> None:
            while not done.wait(0.02):
                latencies.append(read.send())

        reader, began = threading.Thread(target=keep_reading), time.monotonic()
        reader.start()
        try:
            while self.services < tasks // TASKS_OF_A_SERVICE:
                self.services += 1
                self.ecs.create_service(
                    serviceName=f"s{self.services}",
                    taskDefinition=self.definition,
                    desiredCount=TASKS_OF_A_SERVICE,
                )
            while self.running() < tasks and time.monotonic() < began + 500:
                time.sleep(0.25)
        finally:
            done.set()
            reader.join()
        assert self.running() == tasks, f"only {self.running()} tasks run"
        return time.monotonic() - began, statistics.quantiles(latencies, n=100)[-1]

    def reads(self) -> list[float]:
        """The median seconds of one task's description, and of a page of tasks."""
        one = {"tasks": self.ecs.list_tasks(maxResults=1)["taskArns"]}
        loads = (
            Load.signed(self.server, "DescribeTasks", one),
            Load.signed(self.server, "ListTasks", {}),
        )
        return [statistics.median(it.send() for _ in range(200)) for it in loads]


def status_mib(server: Daemon, name: str) -> float:
    assert server.process
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(it.split()[1]) for it in lines if it.startswith(name)) / 1024


def cpu_seconds(server: Daemon) -> float:
    assert server.process
    return sum(
        map(int, Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15])
    ) / os.sysconf("SC_CLK_TCK")


def restart(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        own = Installation(cleanup, home, 10_000)
        own.grow(300_000)
        own.server.stop(signal.SIGKILL)
        began = time.monotonic()
        own.server.start()
        targets.at_most(
            "Restart with 300,000 tasks: seconds until it serves", time.monotonic() - began, 10
        )
        wait_for(
            lambda: (
                not own.ecs.list_container_instances(
                    filter="agentConnected == false", maxResults=1
                )["containerInstanceArns"]
            ),
            300,
        )
        targets.at_most("Seconds until all agents are back", time.monotonic() - began, 30)
        # The services take up their tasks again.
        time.sleep(IDLE_SECONDS)
        before = cpu_seconds(own.server)
        time.sleep(IDLE_SECONDS)
        targets.at_most(
            "Percent of a core at rest", 100 * (cpu_seconds(own.server) - before) / IDLE_SECONDS, 5
        )
        stopped = own.ecs.list_tasks(desiredStatus="STOPPED")["taskArns"]
        targets.at_most("Tasks replaced", len(stopped) + abs(300_000 - own.running()), 0)


def growth(home: Path, targets: Targets) -> None:
    figures = []
    for hosts in (1000, 10_000):
        with ExitStack() as cleanup:
            own = Installation(cleanup, home, hosts)
            seconds, slow_read = own.grow(hosts * TASKS_OF_A_HOST)
            time.sleep(5)
            figures.append([status_mib(own.server, "VmHWM"), *own.reads()])
    targets.at_most("A million tasks: seconds until all run", seconds, 250)
    targets.at_most("The server's peak, in GiB", figures[1][0] / 1024, 4)
    targets.at_most("A read's 99th percentile meanwhile, in ms", 1000 * slow_read, 20)
    for name, small, large, most in zip(
        ("memory", "a read", "a page"), *figures, (10, 2, 2), strict=True
    ):
        targets.at_most(
            f"Ten times the hosts and tasks: {name}, as a multiple", large / small, most
        )


def main() -> int:
    targets = Targets()
    with scratch() as name:
        restart(Path(name), targets)
        growth(Path(name), targets)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
