"""How soon a standby takes writes after its leader is killed, or told to stop."""

import contextlib
import random
import signal
import statistics
import sys
import time
from pathlib import Path

from botocore.exceptions import ClientError

from database import Postgres, give_keys, leader
from harness import IMAGE, Daemon, wait_for
from measuring import scratch

TRIALS = 10
TASKS = 10_000
TARGET_SECONDS = {signal.SIGKILL: 5, signal.SIGTERM: 1}


def trial(servers: list[Daemon], how: signal.Signals) -> float:
    old = leader(servers)
    standby = next(each for each in servers if each is not old)
    ecs, api = standby.client(), standby.client("homeport")
    ecs.list_clusters()
    # Anywhere between two renewals of the lease.
    time.sleep(1 + random.random())
    assert old.process
    began = time.monotonic()
    old.process.send_signal(how)

    def is_written_by_another() -> bool:
        # The old leader's last writes must not count.
        servers_now = api.describe_servers()["servers"]
        return servers_now[0]["url"] != old.url and bool(
            ecs.create_cluster(clusterName=f"c{time.time_ns()}")
        )

    def attempt() -> bool:
        with contextlib.suppress(ClientError):
            return is_written_by_another()
        return False

    wait_for(attempt)
    took = time.monotonic() - began
    old.process.wait()
    old.start()
    return took


def main() -> int:
    with (
        scratch() as directory,
        contextlib.closing(Postgres()) as postgres,
        contextlib.ExitStack() as cleanup,
    ):
        store, servers = f"--store={postgres.create('bench')}", list[Daemon]()
        for number in range(3):
            (Path(directory) / str(number)).mkdir()
            server = Daemon(
                "server", Path(directory) / str(number), store, "--lost-after=1h", profile="release"
            )
            cleanup.callback(server.stop, signal.SIGKILL)
            servers.append((give_keys(servers[0], server) if servers else server).start())
        ecs = servers[0].client()
        app = {"name": "app", "image": IMAGE, "memory": 4}
        ecs.register_task_definition(family="bench", containerDefinitions=[app])
        with servers[0].fleet("--hosts=100"):
            for name in "ab":
                ecs.create_service(
                    serviceName=name, taskDefinition="bench", desiredCount=TASKS // 2
                )
            wait_for(
                lambda: ecs.describe_clusters()["clusters"][0]["runningTasksCount"] == TASKS, 300
            )
        is_met = True
        for how, target in TARGET_SECONDS.items():
            times = [trial(servers, how) for _ in range(TRIALS)]
            print(
                f"{how.name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s (target: {target} s)"
            )
            is_met &= max(times) <= target
        return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
