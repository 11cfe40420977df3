"""One server with up to a million tasks on 10,000 simulated agents, restarted at 300,000."""

import os
import signal
import statistics
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from botocore.exceptions import ConnectionClosedError

from contenders import register, start_homeport
from harness import Daemon, wait_for
from measuring import Load, Targets, scratch, send_all, status_mib

TASKS_OF_A_HOST = 100
TASKS_OF_A_SERVICE = 1000
HOSTS_OF_A_PROCESS = 2500
IDLE_SECONDS = 30


class Installation:
    def __init__(self, cleanup: ExitStack, home: Path, hosts: int) -> None:
        self.server = start_homeport(cleanup, home, "server")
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

    def are_agents_back(self) -> bool:
        # They all share our address, and with it the limit on connections that are not yet sockets.
        with suppress(ConnectionClosedError):
            away = self.ecs.list_container_instances(filter="agentConnected == false", maxResults=1)
            return not away["containerInstanceArns"]
        return False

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

        body = {"taskDefinition": self.definition, "desiredCount": TASKS_OF_A_SERVICE}
        services = [
            Load.signed(self.server, "CreateService", body | {"serviceName": f"s{number}"})
            for number in range(tasks // TASKS_OF_A_SERVICE)
        ]
        reader, began = threading.Thread(target=keep_reading), time.monotonic()
        reader.start()
        try:
            send_all(services)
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
        wait_for(own.are_agents_back, 300)
        targets.at_most("Seconds until all agents are back", time.monotonic() - began, 30)
        # Each agent is sent its tasks again, and reports on them.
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
    targets.tenfold("hosts and tasks", *figures)


def main() -> int:
    targets = Targets()
    with scratch() as name:
        restart(Path(name), targets)
        growth(Path(name), targets)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
