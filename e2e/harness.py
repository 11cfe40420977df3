"""Runs the real binary for the tests and the benchmarks."""

import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.config import Config

ROOT = Path(__file__).resolve().parent.parent
IMAGE = "homeport-test:busybox"
# A shell as process 1 ignores SIGTERM unless it traps it.
IDLE = "trap 'exit 0' TERM; sleep 3600 & wait"

T = TypeVar("T")

# Nothing of the user's may steer a client or a daemon, least of all towards AWS.
for name in list(os.environ):
    if name.startswith(("AWS_", "CONTAINERD_", "ECS_", "HOMEPORT_")) and name != "ECS_AGENT_BINARY":
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DISABLE_HOST_PREFIX_INJECTION="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    HOMEPORT_CONFIG=os.devnull,
    # Only a test host, which is a network namespace, may have its firewall changed.
    HOMEPORT_LINK_LOCAL_METADATA="false",
    HOMEPORT_VPC_NETWORKING="false",
    HOMEPORT_GATEWAY_ADDRESS="127.0.0.1",
    CONTAINERD_NAMESPACE="homeport",
    no_proxy="127.0.0.1",
)


def wait_for(condition: Callable[[], T | None], seconds: float = 60) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(0.02)
    return value


def free_port() -> int:
    """One below the ephemeral range, which no outgoing connection or dynamic port can take."""
    while True:
        port = 20000 + int.from_bytes(os.urandom(2), "big") % 10000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def http_get(url: str) -> tuple[int, str] | None:
    """None if nothing answers."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=5)
    if parts.scheme == "https":
        trusting = ssl._create_unverified_context()
        connection = http.client.HTTPSConnection(parts.netloc, timeout=5, context=trusting)
    try:
        connection.request("GET", f"{parts.path}?{parts.query}".rstrip("?"))
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def docker(*arguments: str) -> str:
    done = subprocess.run(["docker", *arguments], check=True, text=True, stdout=subprocess.PIPE)
    return done.stdout.strip()


def uses_containerd(env: Mapping[str, str] = os.environ) -> bool:
    return env.get("HOMEPORT_RUNTIME") == "containerd"


def ctr(*arguments: str) -> str:
    return subprocess.check_output(["ctr", *arguments], text=True).strip()


def load(image: str, env: Mapping[str, str] | None = None, profile: str = "debug") -> None:
    """Gives containerd an image of Docker's, if it is the runtime."""
    own = {**os.environ, **(env or {})}
    if uses_containerd(own):
        archive = subprocess.check_output(["docker", "save", image])
        command = [str(ROOT / "target" / profile / "homeport"), "image", "import", "-"]
        subprocess.run(command, input=archive, env=own, check=True, stdout=subprocess.DEVNULL)


def docker_events(since: float, *flags: str, host: str | None = None) -> list[Any]:
    """Up to now. A relative `--until` would be rounded down to a second, and lose the latest."""
    window = [f"--since={since}", f"--until={time.time()}", "--format={{json .}}"]
    printed = docker(*(["--host", host] if host else []), "events", *window, *flags)
    return [json.loads(line) for line in printed.splitlines()]


def inspect(container: str) -> Any:
    return json.loads(docker("inspect", container))[0]


class Daemon:
    """`homeport up`, `server`, `agent` or `gateway`, which can be started again on the same directory."""

    def __init__(
        self,
        role: str,
        directory: Path,
        *flags: str,
        env: Mapping[str, str] | None = None,
        profile: str = "debug",
    ) -> None:
        self.role = role
        self.data = directory / "data"
        self.log = directory / "log"
        self.binary = ROOT / "target" / profile / "homeport"
        self.flags = list(flags)
        self.env = {**os.environ, "HOMEPORT_DATA_DIR": str(self.data), **(env or {})}
        self.url = f"http://127.0.0.1:{free_port()}"
        self.env["HOMEPORT_LISTEN"] = urlsplit(self.url).netloc
        self.env.pop("ECS_AGENT_BINARY", None)
        self.wrapper: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None

    def with_tls(self) -> "Daemon":
        self.url = self.url.replace("http:", "https:")
        self.env["HOMEPORT_TLS"] = "true"
        return self

    def launch(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            command = [*self.wrapper, str(self.binary), self.role, *self.flags]
            self.process = subprocess.Popen(command, env=self.env, stderr=log)
        return self.process

    def start(self) -> "Daemon":
        process = self.launch()

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"homeport {self.role} ended:\n{self.log.read_text()}")
            is_server = self.role in ("up", "server")
            return not is_server or http_get(f"{self.url}/readyz") == (200, "ready\n")

        wait_for(is_ready)
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Returns the exit status."""
        if self.process is None:
            return None
        self.process.send_signal(how)
        return self.process.wait(30)

    def destroy(self) -> None:
        self.stop(signal.SIGKILL)
        if (self.data / "gateway").exists():
            self.command("gateway", "reset")
        self.command("agent", "reset", "--tasks")
        if not uses_containerd(self.env) and (containers := self.containers("--all")):
            docker("rm", "--force", "--volumes", *containers)

    def command(self, *arguments: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs another command of the binary, as this daemon's user would."""
        command = [*self.wrapper, self.binary, *arguments]
        usual: dict[str, Any] = {"env": self.env, "capture_output": True, "text": True, "input": ""}
        return subprocess.run(command, check=False, **usual | options)

    def output(self, *arguments: str | Path, **options: Any) -> str:
        """Of a command that must succeed."""
        done = self.command(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def identity(self) -> Any:
        return json.loads((self.data / "agent" / "agent.json").read_text())["record"]

    def containers(self, *flags: str) -> set[str]:
        """Its agent's running containers or, with `--all`, the stopped ones too."""
        if not (self.data / "agent" / "agent.json").exists():
            return set()
        if uses_containerd(self.env):
            label = f'labels."homeport.agent"=="{self.identity()["id"]}"'
            running = {it.split()[0] for it in ctr("task", "ls").splitlines() if "RUNNING" in it}
            return {
                it for it in ctr("container", "ls", "-q", label).split() if flags or it in running
            }
        label = f"label=homeport.agent={self.identity()['id']}"
        return set(docker("ps", "--quiet", "--no-trunc", "--filter", label, *flags).split())

    def variables(self) -> dict[str, str]:
        command = [str(self.binary), "env", "--json", "--data-dir", str(self.data)]
        printed = subprocess.check_output(command, env=self.env)
        return dict(json.loads(printed))

    def client(self, service: str = "ecs", **changes: Any) -> Any:
        """It neither retries nor validates, so that what a test sees is the server's doing."""
        variables = self.variables()
        settings = {
            "endpoint_url": variables["AWS_ENDPOINT_URL"],
            "aws_access_key_id": variables["AWS_ACCESS_KEY_ID"],
            "aws_secret_access_key": variables["AWS_SECRET_ACCESS_KEY"],
            "region_name": variables["AWS_REGION"],
            "verify": variables.get("AWS_CA_BUNDLE"),
            "config": Config(retries={"total_max_attempts": 1}, parameter_validation=False),
        }
        if service != "homeport":
            return boto3.client(service, **settings | changes)
        model = self.log.parent / "models" / "homeport" / "1" / "service-2.json"
        model.parent.mkdir(parents=True, exist_ok=True)
        model.write_bytes((ROOT / "models" / "homeport.json").read_bytes())
        session = botocore.session.Session()
        session.set_config_variable("data_path", str(model.parents[2]))
        return session.create_client(service, **settings | changes)

    @contextlib.contextmanager
    def fleet(self, *flags: str) -> Iterator[None]:
        """Simulated hosts, which have all joined."""
        command = [str(self.binary.with_name("fleet")), *flags]
        env = os.environ | self.variables()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                assert process.stdout.readline().endswith(b"hosts have joined\n")
                yield
            finally:
                process.kill()
