"""`make chaos`: clients keep calling while faults are inflicted, and then the record is judged."""

import argparse
import contextlib
import json
import os
import random
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos_checker import all_converges, violations
from chaos_clients import CONFIG, PARAMETER, Client, History
from chaos_site import Installation, inflict
from harness import wait_for
from steps import register, serving
from testhost import namespace

WORK = [Client.write_register] * 2 + [Client.read_register] * 2
WORK += [Client.register_definitions, Client.run_tasks, Client.deploy]


def record_run(directory, seed, faults, profile="debug"):
    with namespace(), contextlib.ExitStack() as cleanup:
        own, history, stop = Installation(cleanup, directory, profile), History(), threading.Event()
        apis = {
            name: [it.client(name, config=CONFIG) for it in own.servers] for name in ("ecs", "ssm")
        }
        ecs = apis["ecs"][0]
        apis["ssm"][0].put_parameter(Name=PARAMETER, Value="first", Type="String")
        for name in ("steady", "rolling"):
            ecs.create_service(
                serviceName=name, taskDefinition=register(ecs, "job"), desiredCount=3
            )
            serving(ecs, name, 3)

        clients = [
            Client(apis, history, random.Random(f"{seed} {n}"), stop) for n in range(len(WORK))
        ]
        with ThreadPoolExecutor(len(WORK)) as pool:
            running = [pool.submit(*pair) for pair in zip(WORK, clients, strict=True)]
            try:
                inflict(own, history, random.Random(seed), faults)
            finally:
                stop.set()
            for each in running:
                each.result()

        # Its own calls are not judged.
        observer = Client(apis, History(), random.Random(seed), stop)
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not any(all_converges(observe(own, observer))), 90)
        clients[0].insist("ssm", "get_parameter", Name=PARAMETER)
        record = observe(own, observer) | {"history": history.entries, "commits": own.commits()}
        record |= {"events": own.container_events(), "definitions": definitions(observer)}
    (directory / "record.json").write_text(json.dumps(record, default=str))
    for log in directory.glob("*/log"):
        assert "panicked" not in log.read_text(), log
    return record


def listed(observer, operation, member, **request):
    while True:
        page = observer.insist("ecs", operation, **request)
        yield page[member]
        if "nextToken" not in page:
            return
        request["nextToken"] = page["nextToken"]


def observe(own, observer):
    tasks = {}
    for status in ("RUNNING", "STOPPED"):
        for arns in filter(None, listed(observer, "list_tasks", "taskArns", desiredStatus=status)):
            found = observer.insist("ecs", "describe_tasks", tasks=arns)["tasks"]
            tasks |= {task["taskArn"]: task for task in found}
    services = observer.insist("ecs", "describe_services", services=["steady", "rolling"])
    containers = [
        it for host in own.site.hosts for it in host.docker("ps", "-q", "--no-trunc").split()
    ]
    return {
        "tasks": list(tasks.values()),
        "services": services["services"],
        "containers": containers,
    }


def definitions(observer):
    def name(arn):
        found = observer.insist("ecs", "describe_task_definition", taskDefinition=arn)
        return found["taskDefinition"]["containerDefinitions"][0]["name"]

    pages = listed(observer, "list_task_definitions", "taskDefinitionArns", familyPrefix="set")
    return {arn: name(arn) for page in pages for arn in page}


def summary(record):
    counts = Counter(each["what"] for each in record["history"])
    epochs = len({each["epoch"] for each in record["commits"]})
    starts = sum(each["Action"] == "start" for each in record["events"])
    return (
        f"{counts['fault']} faults, {epochs - 1} changes of term, {counts['ok']} calls answered and "
        f"{counts['unknown']} failed, {len(record['commits'])} commits, {starts} containers started"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=104)
    parser.add_argument("--profile", default="release")
    args = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("Network namespaces need root.")
    directory = Path(tempfile.mkdtemp(prefix="chaos"))
    print(f"Seed {args.seed}. The logs and the record go to {directory}", flush=True)
    record = record_run(directory, args.seed, args.faults, args.profile)
    found = violations(record)
    print(summary(record), *found[:50], f"{len(found)} violations", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
