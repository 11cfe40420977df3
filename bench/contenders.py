"""Homeport and its peers, each tuned, behind one interface. All keep their state on disk."""

import json
import socket
import subprocess
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Protocol

import msgpack

from harness import IDLE, IMAGE, ROOT, Daemon, wait_for
from measuring import Docker, call_json

COMMAND = ["sh", "-c", IDLE]
MEMORY_MIB = 32
AT_A_TIME = 2
NOMAD = ROOT / ".tools/nomad/bin/nomad"


class Contender(Protocol):
    def prepare(self, name: str, count: int, version: int) -> Callable[[], object]:
        """Gives what is timed: the call that creates the service or, after version 1, updates it."""

    def is_steady(self, name: str, count: int, version: int) -> bool: ...

    def remove(self, name: str) -> None: ...


def in_parallel(work: Callable[[Any], object], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, items))


def engine(method: str, path: str, body: object = None) -> Any:
    with closing(Docker("docker")) as connection:
        return connection.call(method, path, body)


class BareDocker:
    def __init__(self) -> None:
        self.containers: list[str] = []

    def prepare(self, name: str, count: int, version: int) -> Callable[[], object]:
        def start(_: int) -> None:
            host = {"Memory": MEMORY_MIB << 20}
            made = engine(
                "POST", "/containers/create", {"Image": IMAGE, "Cmd": COMMAND, "HostConfig": host}
            )
            self.containers.append(made["Id"])
            engine("POST", f"/containers/{made['Id']}/start")

        return lambda: in_parallel(start, range(count))

    def is_steady(self, name: str, count: int, version: int) -> bool:
        return len(self.containers) == count

    def remove(self, name: str) -> None:
        in_parallel(lambda it: engine("DELETE", f"/containers/{it}?force=1"), self.containers)
        self.containers.clear()


class Swarm:
    def __init__(self, cleanup: ExitStack) -> None:
        address = "127.0.0.1:2377"
        engine("POST", "/swarm/init", {"ListenAddr": address, "AdvertiseAddr": address})
        cleanup.callback(engine, "POST", "/swarm/leave?force=1")

    def prepare(self, name: str, count: int, version: int) -> Callable[[], object]:
        # Given a tag, it would ask a registry before every task.
        image = engine("GET", f"/images/{IMAGE}/json")["Id"]
        spec = {
            "Name": name,
            "Mode": {"Replicated": {"Replicas": count}},
            "EndpointSpec": {"Mode": "dnsrr"},
            "UpdateConfig": {"Parallelism": AT_A_TIME, "Delay": 0, "Monitor": 1},
            "TaskTemplate": {
                "ContainerSpec": {"Image": image, "Command": COMMAND, "Env": [f"V={version}"]},
                "Resources": {"Limits": {"MemoryBytes": MEMORY_MIB << 20}},
                "RestartPolicy": {"Condition": "any", "Delay": 0},
            },
        }
        path = "/services/create"
        if version > 1:
            index = engine("GET", f"/services/{name}")["Version"]["Index"]
            path = f"/services/{name}/update?version={index}"
        return lambda: engine("POST", path, spec)

    def is_steady(self, name: str, count: int, version: int) -> bool:
        return [it["Status"]["State"] for it in engine("GET", "/tasks")].count("running") == count

    def remove(self, name: str) -> None:
        engine("DELETE", f"/services/{name}")


class Nomad:
    """A server and, with a Docker, a client. It collects no logs, which would slow it."""

    URL = "http://127.0.0.1:4646"

    def __init__(self, cleanup: ExitStack, home: Path, docker_host: str | None) -> None:
        self.home = home / f"nomad-{uuid.uuid4()}"
        options = {
            "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
            "driver.allowlist": "docker",
        }
        collection = {"image": False, "dangling_containers": [{"enabled": False}]}
        driver = {"endpoint": docker_host or "", "disable_log_collection": True, "gc": [collection]}
        settings = {
            "data_dir": str(self.home),
            "bind_addr": "127.0.0.1",
            "disable_update_check": True,
            "advertise": dict.fromkeys(["http", "rpc", "serf"], "127.0.0.1"),
            "consul": dict.fromkeys(
                ["auto_advertise", "server_auto_join", "client_auto_join"], False
            ),
            "server": {"enabled": True, "bootstrap_expect": 1, "heartbeat_grace": "1h"},
            "client": {"enabled": bool(docker_host), "network_interface": "lo", "options": options},
            "plugin": [{"docker": [{"config": [driver]}]}],
        }
        (home / "nomad.json").write_text(json.dumps(settings))
        command = [str(NOMAD), "agent", f"-config={home}/nomad.json"]
        self.process = cleanup.enter_context(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        cleanup.callback(self.process.terminate)
        wait_for(lambda: self.succeeds(lambda: self.call("GET", "/jobs")))
        wait_for(
            lambda: (
                not docker_host or any(it["Status"] == "ready" for it in self.call("GET", "/nodes"))
            )
        )

    @staticmethod
    def succeeds(work: Callable[[], object]) -> bool:
        try:
            work()
        except (OSError, RuntimeError):
            return False
        return True

    def call(self, method: str, path: str, body: object = None) -> Any:
        with closing(HTTPConnection(self.URL.removeprefix("http://"))) as connection:
            return call_json(connection, method, f"/v1{path}", body)

    @staticmethod
    def job(name: str, count: int, version: int = 1) -> dict[str, Any]:
        task = {
            "Name": "main",
            "Driver": "docker",
            "Config": {"image": IMAGE, "args": COMMAND},
            "Env": {"V": str(version)},
            "Resources": {"CPU": 20, "MemoryMB": MEMORY_MIB},
            "LogConfig": {"Disabled": True},
        }
        return {
            "ID": name,
            "Type": "service",
            "TaskGroups": [{"Name": "main", "Count": count, "Tasks": [task]}],
        }

    def prepare(self, name: str, count: int, version: int) -> Callable[[], object]:
        job = self.job(name, count, version)
        job["TaskGroups"][0] |= {
            "RestartPolicy": {"Delay": 0, "Attempts": 100, "Interval": 60 * 10**9},
            "Update": {"MaxParallel": AT_A_TIME, "HealthCheck": "task_states", "MinHealthyTime": 0},
        }
        return lambda: self.call("POST", "/jobs", {"Job": job})

    def is_steady(self, name: str, count: int, version: int) -> bool:
        latest = self.call("GET", f"/job/{name}/deployment") or {}
        return (latest.get("JobVersion"), latest.get("Status")) == (version - 1, "successful")

    def remove(self, name: str) -> None:
        def is_collected() -> bool:
            self.call("PUT", "/system/gc")
            return not self.call("GET", "/allocations") and not any(self.home.glob("alloc/*"))

        self.call("DELETE", f"/job/{name}?purge=true")
        wait_for(is_collected)

    def add_nodes(self, count: int) -> None:
        """Simulated ones, through its RPC port. They never report."""
        cores = [{"ID": number, "Grade": True, "BaseSpeed": 2500} for number in range(8)]
        usual = {
            "Datacenter": "dc1",
            "NodePool": "default",
            "Status": "ready",
            "Attributes": {"kernel.name": "linux", "nomad.version": "1.11.0"},
            "Drivers": {"docker": {"Detected": True, "Healthy": True}},
            "NodeResources": {
                "Processors": {"Topology": {"Nodes": [0], "Cores": cores}},
                "Memory": {"MemoryMB": 16384},
                "Disk": {"DiskMB": 1 << 20},
                "Networks": [{"Mode": "host"}],
            },
        }
        with socket.create_connection(("127.0.0.1", 4647)) as rpc:
            rpc.sendall(b"\x01")
            replies = msgpack.Unpacker(
                rpc.makefile("rb", buffering=0), raw=True, strict_map_key=False
            )
            for number in range(count):
                node = usual | {it: str(uuid.uuid4()) for it in ("ID", "SecretID", "Name")}
                head = {"ServiceMethod": "Node.Register", "Seq": number}
                rpc.sendall(msgpack.packb(head) + msgpack.packb({"Node": node, "Region": "global"}))
                error, _ = replies.unpack()[b"Error"], replies.unpack()
                if error:
                    raise RuntimeError(error)


def register(ecs: Any, family: str, version: int = 1) -> str:
    own = {"name": "app", "image": IMAGE, "command": COMMAND, "memory": MEMORY_MIB}
    variables = {"environment": [{"name": "V", "value": str(version)}]}
    reply = ecs.register_task_definition(family=family, containerDefinitions=[own | variables])
    return str(reply["taskDefinition"]["taskDefinitionArn"])


def start_homeport(cleanup: ExitStack, home: Path, role: str, **env: str) -> Daemon:
    directory = home / f"{role}-{uuid.uuid4().hex[:6]}"
    directory.mkdir()
    daemon = Daemon(role, directory, env=env, profile="release")
    cleanup.callback(daemon.destroy)
    return daemon.start()


class Homeport:
    """With its defaults, and its logs shipped. Only a service that will roll has no time to settle."""

    def __init__(self, cleanup: ExitStack, home: Path, runtime: str, **env: str) -> None:
        self.up = start_homeport(cleanup, home, "up", HOMEPORT_RUNTIME=runtime, **env)
        self.ecs = self.up.client()

    def prepare(self, name: str, count: int, version: int) -> Callable[[], object]:
        definition = register(self.ecs, name, version)
        if version > 1:
            return lambda: self.ecs.update_service(service=name, taskDefinition=definition)
        bounds = {"minimumHealthyPercent": 100 - 100 * AT_A_TIME // count, "maximumPercent": 100}
        rolling = {
            "deploymentConfiguration": bounds,
            "tags": [{"key": "homeport:settle", "value": "0s"}],
        }
        more = rolling if name.startswith("roll") else {}
        return lambda: self.ecs.create_service(
            serviceName=name, taskDefinition=definition, desiredCount=count, **more
        )

    def is_steady(self, name: str, count: int, version: int) -> bool:
        return bool(
            self.ecs.describe_services(services=[name])["services"][0]["runningCount"] == count
        )

    def remove(self, name: str) -> None:
        self.ecs.delete_service(service=name, force=True)
