"""How soon a stack's tasks run and it is complete, and what the engine adds to its calls."""

import contextlib
import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import Daemon
from measuring import scratch, spread
from stacks import CDK, Stack, build_cdks_image, parameter, ref
from testhost import Host, namespace

ROUNDS = 5
RESOURCES = 500
CHAIN = 10


def seconds(stack: Stack, asked: float) -> float:
    return float(stack.events()[-1]["Timestamp"].timestamp() - asked)


def capacity_providers(server: Daemon) -> bool:
    template = json.loads((CDK / "capacity-providers.template.json").read_text())
    ecs, running, lags = server.client(), [], []
    for number in range(ROUNDS):
        asked = time.time()
        stack = Stack(server, f"pools{number}").create(template)
        cluster, service = (stack.ids()[it] for it in ("ClusterEB0386A7", "ServiceD69D759B"))
        arns = ecs.list_tasks(cluster=cluster)["taskArns"]
        tasks = ecs.describe_tasks(cluster=cluster, tasks=arns)["tasks"]
        running.append(max(it["startedAt"].timestamp() for it in tasks) - asked)
        (deployment,) = ecs.list_service_deployments(cluster=cluster, service=service)[
            "serviceDeployments"
        ]
        lags.append(seconds(stack, deployment["finishedAt"].timestamp()))
        stack.delete()
    print(f"CreateStack to all five tasks RUNNING:  {spread(running)} (target: each within 20 s)")
    print(f"The deployment's end to the stack's:    {spread(lags)} (target: each within 2 s)")
    return max(running) <= 20 and max(lags) <= 2


def engine(server: Daemon) -> bool:
    """The same parameters, in chains of ten, by a stack and by a client."""
    own: dict[str, Any] = {
        f"P{n}": parameter(ref(f"P{n - 1}") if n % CHAIN else "x") for n in range(RESOURCES)
    }
    ssm, stacks, calls = server.client("ssm"), [], []

    def put_chain(prefix: str) -> None:
        for n in range(CHAIN):
            ssm.put_parameter(Name=f"{prefix}/{n}", Type="String", Value="x")

    for number in range(ROUNDS):
        stack, asked = Stack(server, f"many{number}"), time.time()
        stacks.append(seconds(stack.create({"Resources": own}), asked))
        began = time.monotonic()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put_chain, [f"/{number}/{n}" for n in range(RESOURCES // CHAIN)]))
        calls.append(time.monotonic() - began)
    print(f"A stack of {RESOURCES}, calls included:        {spread(stacks)} (target: under 1 s)")
    print(f"Its calls alone, from boto3:            {spread(calls)}")
    print(
        f"Ratio of the medians:                   {statistics.median(stacks) / statistics.median(calls):.2f}"
    )
    return statistics.median(stacks) < 1


def main() -> int:
    with scratch() as name, namespace(), contextlib.closing(Host()) as host:
        os.environ["DOCKER_HOST"] = host.address
        build_cdks_image()
        env = {"HOMEPORT_LINK_LOCAL_METADATA": "true"}
        server = Daemon("up", Path(name), "--instance-driver=local", env=env, profile="release")
        try:
            return 0 if all([engine(server.start()), capacity_providers(server)]) else 1
        finally:
            server.destroy()


if __name__ == "__main__":
    sys.exit(main())
