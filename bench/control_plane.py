"""Reads, durable writes and durable placements a second, beside Nomad, in turns. The hosts are simulated."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from contenders import Nomad, register, start_homeport
from harness import wait_for
from measuring import Load, Targets, await_quiet, scratch, send_all
from testhost import namespace

ROUNDS = 3
HOSTS = 1000
SERVICES, REPLICAS, SINGLES = 100, 100, 1000


def compare(
    work: str, ours: Callable[[], float], theirs: Callable[[], float], **more: Callable[[], float]
) -> float:
    everybody = {"Homeport": ours, "Nomad": theirs} | more
    rates = list(zip(*[[it() for it in everybody.values()] for _ in range(ROUNDS)], strict=True))
    for name, each in zip(everybody, rates, strict=True):
        print(
            f"{work:<9} {name:<9} {statistics.median(each):>7,.0f}/s ({min(each):,.0f} to {max(each):,.0f})",
            flush=True,
        )
    return float(statistics.median(rates[0]) / statistics.median(rates[1]))


def requests(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        server, nomad = start_homeport(cleanup, home, "server"), Nomad(cleanup, home, None)
        definition = server.client().describe_task_definition(
            taskDefinition=register(server.client(), "read")
        )
        containers = definition["taskDefinition"]["containerDefinitions"]
        # Like a task definition, a parameterized job is stored and not run.
        job = Nomad.job("@ID@", 1) | {"Type": "batch", "ParameterizedJob": {}}
        nomad.call("POST", "/jobs", {"Job": job | {"ID": "read"}})
        reads = Load.signed(server, "DescribeTaskDefinition", {"taskDefinition": "read"})
        writes = Load.signed(
            server,
            "RegisterTaskDefinition",
            {"family": "written", "containerDefinitions": containers},
        )
        theirs = (
            Load(f"{Nomad.URL}/v1/job/read"),
            Load(f"{Nomad.URL}/v1/jobs", json.dumps({"Job": job})),
        )
        targets.at_least(
            "Signed reads, over Nomad's", compare("reads", reads.rate, theirs[0].rate), 2
        )
        targets.at_least(
            "Durable writes, over Nomad's", compare("writes", writes.rate, theirs[1].rate), 10
        )


def homeport_places(home: Path, as_services: bool, *flags: str) -> float:
    with ExitStack() as cleanup:
        server = start_homeport(cleanup, home, "server")
        ecs = server.client()
        ecs.create_cluster(clusterName="default")
        cleanup.enter_context(
            server.fleet(f"--hosts={HOSTS}", "--cpu=8192", "--memory=16384", *flags)
        )
        body = {"taskDefinition": register(ecs, "app")}
        services = [
            body | {"serviceName": f"s{number}", "desiredCount": REPLICAS}
            for number in range(SERVICES)
        ]
        calls = (
            [Load.signed(server, "CreateService", it) for it in services]
            if as_services
            else [Load.signed(server, "RunTask", body)] * SINGLES
        )
        wanted = SERVICES * REPLICAS if as_services else SINGLES

        def is_placed() -> bool:
            (cluster,) = ecs.describe_clusters()["clusters"]
            return bool(cluster["runningTasksCount"] + cluster["pendingTasksCount"] == wanted)

        await_quiet()
        began = time.monotonic()
        send_all(calls)
        wait_for(is_placed)
        return wanted / (time.monotonic() - began)


def nomad_places(home: Path, as_services: bool) -> float:
    with ExitStack() as cleanup:
        nomad = Nomad(cleanup, home, None)
        # It takes none until it has made its signing key.
        wait_for(lambda: nomad.succeeds(lambda: nomad.add_nodes(HOSTS)))
        counts, kind = (
            ([REPLICAS] * SERVICES, "service") if as_services else ([1] * SINGLES, "batch")
        )
        jobs = [
            {"Job": Nomad.job(f"j{number}", count) | {"Type": kind}}
            for number, count in enumerate(counts)
        ]
        await_quiet()
        began = time.monotonic()
        send_all([Load(f"{Nomad.URL}/v1/jobs", json.dumps(it)) for it in jobs])
        while nomad.call("GET", "/evaluations/count?filter=" + quote("Status == `pending`"))[
            "Count"
        ]:
            time.sleep(0.2)
        seconds = time.monotonic() - began
        assert sum(
            it["JobSummary"]["Summary"]["main"]["Starting"] for it in nomad.call("GET", "/jobs")
        ) == sum(counts)
        return sum(counts) / seconds


def placements(home: Path, work: str) -> float:
    """Nomad's hosts start nothing. Ours are timed so, and `reporting` each task as running."""
    return compare(
        work,
        lambda: homeport_places(home, work == "services", "--inert"),
        lambda: nomad_places(home, work == "services"),
        reporting=lambda: homeport_places(home, work == "services"),
    )


def main() -> int:
    targets = Targets()
    with scratch() as name, namespace():
        requests(Path(name), targets)
        for work in ("services", "singles"):
            targets.at_least(
                f"Placements as {work}, over Nomad's", placements(Path(name), work), 20
            )
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
