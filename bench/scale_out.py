"""How soon a queued task has the driver asked for a machine, beside a write that starts nothing."""

import os
import statistics
import sys
import time
from pathlib import Path

from harness import IMAGE, Daemon
from measuring import scratch, spread
from scaling import Scaling, share

ROUNDS = 50
MOST_SECONDS = 1
DRIVER = """#!/bin/sh
case $1 in
launch) echo > "$(dirname "$0")/asked" ;;
list) echo '{"instances": []}' ;;
esac
"""


def measure(aws: Scaling, asked: int) -> bool:
    # Each task fills a machine. No agent ever joins, so the queue grows by one a round.
    app = {"name": "app", "image": IMAGE, "memory": 1000}
    aws.ecs.register_task_definition(family="bench", containerDefinitions=[app])
    aws.create_group("pool", MaxSize=ROUNDS)
    aws.create_provider("pool")
    aws.create_cluster("default", share("pool"))
    writes, launches = [], []
    for number in range(ROUNDS):
        began = time.monotonic()
        aws.ecs.create_cluster(clusterName=f"c{number}")
        written = time.monotonic()
        aws.ecs.run_task(taskDefinition="bench")
        os.read(asked, 1)
        writes.append(written - began)
        launches.append(time.monotonic() - written)

    ratio, slowest = statistics.median(launches) / statistics.median(writes), max(launches)
    print(f"CreateCluster:                   {spread(writes)}")
    print(f"RunTask to the driver's launch:  {spread(launches)}")
    print(f"Ratio of the medians:            {ratio:.1f}")
    print(f"Slowest:                         {slowest:.3f} s (target: at most {MOST_SECONDS})")
    return slowest <= MOST_SECONDS


def main() -> int:
    with scratch() as name:
        directory = Path(name)
        (directory / "driver").write_text(DRIVER)
        (directory / "driver").chmod(0o755)
        os.mkfifo(directory / "asked")
        asked = os.open(directory / "asked", os.O_RDWR)
        flags = ["--instance-driver=command", f"--instance-driver-command={directory}/driver"]
        server = Daemon("server", directory, *flags, profile="release")
        try:
            return 0 if measure(Scaling(server.start()), asked) else 1
        finally:
            server.destroy()


if __name__ == "__main__":
    sys.exit(main())
