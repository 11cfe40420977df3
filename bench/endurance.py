"""A server past its capacity, and through 100,000 task lifecycles. The agents are simulated."""

import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from botocore.exceptions import ClientError

from contenders import register, start_homeport
from harness import wait_for
from measuring import Load, Targets, scratch, send_all, status_mib

HOSTS = 1000
TASKS_OF_A_ROUND = 2000
FLOODING_CONNECTIONS = 3000
FLOOD_SECONDS = 20


class Installation:
    def __init__(self, cleanup: ExitStack, home: Path, **env: str) -> None:
        self.server = start_homeport(cleanup, home, "server", **env)
        self.ecs = self.server.client()
        self.ecs.create_cluster(clusterName="default")
        self.definition = register(self.ecs, "app")
        cleanup.enter_context(self.server.fleet(f"--hosts={HOSTS}", "--seconds=1800"))

    def load(self, operation: str, **body: object) -> Load:
        return Load.signed(self.server, operation, body)

    def await_tasks(self, count: int) -> None:
        def has_them() -> bool:
            (cluster,) = self.ecs.describe_clusters()["clusters"]
            return (cluster["runningTasksCount"], cluster["pendingTasksCount"]) == (count, 0)

        wait_for(has_them)

    def churn(self, lifecycles: int) -> None:
        """Half are a service's, and half are run and stopped one by one."""
        half = TASKS_OF_A_ROUND // 2
        run = self.load("RunTask", taskDefinition=self.definition, count=10)
        if not self.ecs.list_services()["serviceArns"]:
            self.ecs.create_service(serviceName="s", taskDefinition=self.definition, desiredCount=0)
        for _ in range(lifecycles // TASKS_OF_A_ROUND):
            self.ecs.update_service(service="s", desiredCount=half)
            tasks = [
                it for reply in send_all([run] * (half // 10)) for it in json.loads(reply)["tasks"]
            ]
            self.await_tasks(TASKS_OF_A_ROUND)
            self.ecs.update_service(service="s", desiredCount=0)
            send_all([self.load("StopTask", task=it["taskArn"]) for it in tasks])
            self.await_tasks(0)

    def footprint(self) -> dict[str, float]:
        assert self.server.process
        files = self.server.data.rglob("*.db*")
        return {
            "MiB of memory": status_mib(self.server, "RssAnon"),
            "descriptors": len(list(Path(f"/proc/{self.server.process.pid}/fd").iterdir())),
            "MiB stored": sum(it.stat().st_size for it in files) / (1 << 20),
        }


def overload(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        # An agent that is not heard for this long is lost, and its tasks are replaced.
        own = Installation(cleanup, home, HOMEPORT_LOST_AFTER="10s")
        service = own.ecs.create_service(
            serviceName="s", taskDefinition=own.definition, desiredCount=20_000
        )
        tags = [{"key": "k", "value": "v"}]
        write = own.load("TagResource", resourceArn=service["service"]["serviceArn"], tags=tags)
        peaks, refusals = [], set()
        for _ in range(2):
            flood = cleanup.enter_context(ThreadPoolExecutor()).submit(
                write.flood, FLOODING_CONNECTIONS, FLOOD_SECONDS
            )
            own.await_tasks(20_000)
            assert not flood.done(), "the agents were not served meanwhile"
            while not flood.done():
                try:
                    own.ecs.put_account_setting(name="containerInsights", value="disabled")
                except ClientError as error:
                    refusals.add(error.response["Error"]["Code"])
            rate, errors = flood.result()
            peaks.append(status_mib(own.server, "VmHWM"))
            print(f"{rate:,.0f} replies a second, {errors:,} refusals, peak {peaks[-1]:.0f} MiB")
        targets.judge(f"Refused with: {refusals}", refusals == {"ThrottlingException"})
        targets.at_most("Peak memory in a second flood, over the first", peaks[1] / peaks[0], 1.1)
        targets.at_most(
            "Agents dropped", own.server.log.read_text().count("an agent has disconnected"), 0
        )
        targets.at_most("Seconds of the next write", write.send(), 1)


def soak(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        limits = {"HOMEPORT_HISTORY_LIMIT": "10000", "HOMEPORT_AUDIT_LIMIT": "10000"}
        own = Installation(cleanup, home, **limits)
        own.churn(40_000)
        early = own.footprint()
        own.churn(60_000)
        for name, late in own.footprint().items():
            what = f"From 40,000 lifecycles to 100,000: {early[name]:.0f} {name}, times"
            targets.at_most(what, late / early[name], 1.1)


def history(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        own, figures = Installation(cleanup, home), []
        for more in (10_000, 90_000):
            own.churn(more)
            tasks = own.ecs.list_tasks(desiredStatus="STOPPED")["taskArns"]
            reads = [own.load("DescribeTasks", tasks=[it]) for it in tasks]
            pages = [own.load("ListTasks", desiredStatus="STOPPED")] * len(tasks)
            times = [statistics.median(it.send() for it in each * 5) for each in (reads, pages)]
            figures.append([status_mib(own.server, "RssAnon"), *times])
        targets.tenfold("history", *figures)


def main() -> int:
    targets = Targets()
    with scratch() as name:
        for trial in (overload, soak, history):
            trial(Path(name), targets)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
