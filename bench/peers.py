"""Real containers under Homeport, bare Docker, Swarm and Nomad, in turns, timed by containerd's events."""

import json
import os
import queue
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

from contenders import BareDocker, Contender, Homeport, Nomad, Swarm
from harness import IMAGE, free_port, http_get, load, wait_for
from measuring import Targets, await_quiet, scratch
from testhost import Host, namespace

ROUNDS = int(os.environ.get("ROUNDS", "5"))
PEERS = ["Swarm", "Nomad"]
OURS = ["Homeport on Docker", "Homeport on containerd"]


class Clock:
    """Every contender's containers are containerd's in the end."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.events: queue.Queue[tuple[float, str, int]] = queue.Queue()
        self.pids: set[int] = set()
        self.process = cleanup.enter_context(
            subprocess.Popen(["ctr", "events"], stdout=subprocess.PIPE, text=True)
        )
        cleanup.callback(self.process.terminate)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        for line in self.process.stdout or ():
            day, hour, zone, _, _, topic, body = line.split(" ", 6)
            if topic in ("/tasks/start", "/tasks/exit"):
                at = datetime.fromisoformat(f"{day}T{hour}{zone}").timestamp()
                self.events.put((at, topic, json.loads(body)["pid"]))

    def time(self, work: Callable[[], object], starts: int, exits: int = 0) -> float:
        began = last = time.time()
        work()
        while starts > 0 or exits > 0:
            at, topic, pid = self.events.get(timeout=120)
            if topic == "/tasks/start":
                self.pids.add(pid)
                starts, last = starts - 1, max(last, at)
            elif pid in self.pids:
                self.pids.remove(pid)
                exits, last = exits - 1, max(last, at)
        return last - began


def sample(clock: Clock, own: Contender, work: str, name: str) -> float:
    count = {"start 30": 30, "roll": 10}.get(work, 1)
    submit = own.prepare(name, count, 1)
    await_quiet()
    seconds = clock.time(submit, count)
    wait_for(lambda: own.is_steady(name, count, 1))
    if work in ("replace", "roll"):
        # Past anybody's idea of a start that failed.
        time.sleep(2.5)
        if work == "replace":
            seconds = clock.time(lambda: os.kill(min(clock.pids), signal.SIGKILL), 1, 1)
        else:
            seconds = clock.time(own.prepare(name, count, 2), count, count)
    clock.time(lambda: own.remove(name), 0, len(clock.pids))
    return seconds


def enter_host(cleanup: ExitStack, has_docker: bool = True) -> Host:
    cleanup.enter_context(namespace())
    cleanup.callback(
        os.environ.update, DOCKER_HOST=os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    )
    host = cleanup.enter_context(closing(Host(has_docker=has_docker, storage_driver="overlay2")))
    load(IMAGE, host.env | {"HOMEPORT_RUNTIME": "containerd"}, "release")
    os.environ.update(host.env)
    return host


def latency(home: Path, targets: Targets) -> None:
    with ExitStack() as cleanup:
        host = enter_host(cleanup)
        clock = Clock(cleanup)
        everybody: dict[str, Contender] = {
            "Docker": BareDocker(),
            "Swarm": Swarm(cleanup),
            "Nomad": Nomad(cleanup, home, host.address),
            OURS[0]: Homeport(cleanup, home, "docker"),
            OURS[1]: Homeport(cleanup, home, "containerd"),
        }
        for own in everybody.values():
            sample(clock, own, "start 1", "warm")
        medians = {}
        for work, rounds in [
            ("start 1", 2 * ROUNDS),
            ("start 30", ROUNDS),
            ("replace", ROUNDS),
            ("roll", 3),
        ]:
            seconds: dict[str, list[float]] = {
                it: [] for it in everybody if it != "Docker" or work.startswith("start")
            }
            for number in range(rounds):
                for name, own_seconds in seconds.items():
                    own_seconds.append(
                        sample(clock, everybody[name], work, f"{work.replace(' ', '')}-{number}")
                    )
            for name, each in seconds.items():
                medians[work, name] = statistics.median(each)
                print(
                    f"{work:<9} {name:<23} {medians[work, name]:.3f} s ({min(each):.3f} to {max(each):.3f})",
                    flush=True,
                )

    def lead(work: str, ours: str) -> float:
        return min(medians[work, it] for it in PEERS) / medians[work, ours]

    targets.at_most(
        "Start 30 on Docker, over bare Docker",
        medians["start 30", OURS[0]] / medians["start 30", "Docker"],
        1.05,
    )
    for work in ("start 1", "start 30"):
        targets.at_least(f"The better peer over containerd, {work}", lead(work, OURS[1]), 2.5)
    for ours in OURS:
        targets.at_least(f"The better peer over {ours}, replace", lead("replace", ours), 1)
        targets.at_least(f"The better peer over {ours}, roll", lead("roll", ours), 3)


def memory_here() -> dict[str, float]:
    """PSS in MiB by program, of all in this network namespace. Containers have their own."""
    found: dict[str, float] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, StopIteration):
            if os.readlink(process / "ns/net") == os.readlink("/proc/thread-self/ns/net"):
                lines, name = (
                    (process / "smaps_rollup").read_text().splitlines(),
                    (process / "comm").read_text().strip(),
                )
                found[name] = (
                    found.get(name, 0)
                    + next(int(it.split()[1]) for it in lines if it.startswith("Pss:")) / 1024
                )
    return {
        name: round(mib, 1) for name, mib in found.items() if not name.startswith(("ctr", "python"))
    }


def open_gateway(own: Homeport) -> None:
    """`up` starts one for its first listener."""
    subnets = [it["SubnetId"] for it in own.up.client("ec2").describe_subnets()["Subnets"]]
    api, port = own.up.client("elbv2"), free_port()
    everybody = {"IpProtocol": "-1", "CidrIp": "0.0.0.0/0"}
    own.up.client("ec2").authorize_security_group_ingress(GroupName="default", **everybody)
    (balancer,) = api.create_load_balancer(Name="own", Subnets=subnets)["LoadBalancers"]
    answer = {"Type": "fixed-response", "FixedResponseConfig": {"StatusCode": "200"}}
    api.create_listener(
        LoadBalancerArn=balancer["LoadBalancerArn"],
        Protocol="HTTP",
        Port=port,
        DefaultActions=[answer],
    )
    wait_for(lambda: http_get(f"http://127.0.0.1:{port}/"))


def footprint(home: Path, name: str) -> dict[str, float]:
    with ExitStack() as cleanup:
        host = enter_host(cleanup, has_docker=name != OURS[1])
        own: Contender
        if name in OURS:
            own = Homeport(cleanup, home, name.split()[-1].lower())
            open_gateway(own)
        else:
            own = Swarm(cleanup) if name == "Swarm" else Nomad(cleanup, home, host.address)
        own.prepare("idle", 30, 1)()
        cleanup.callback(own.remove, "idle")
        wait_for(lambda: own.is_steady("idle", 30, 1))
        time.sleep(5)
        found = memory_here()
        print(f"memory    {name:<23} {sum(found.values()):.0f} MiB: {found}", flush=True)
        return found


def main() -> int:
    targets = Targets()
    with scratch() as name:
        latency(Path(name), targets)
        memory = {it: footprint(Path(name), it) for it in PEERS + OURS}
    for ours in OURS:
        targets.at_most(f"MiB of `up` and its gateway, {ours}", memory[ours]["homeport"], 35)
    targets.at_most(
        "Memory with containerd, over Swarm's",
        sum(memory[OURS[1]].values()) / sum(memory["Swarm"].values()),
        1,
    )
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
