"""Network namespaces with no route out, each with a Docker of its own, which tests may break."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import IMAGE, ROOT, docker, load, uses_containerd, wait_for

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def namespace():
    """The test's thread, and all that it starts, is inside a new one."""
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    assert LIBC.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    try:
        ip("link set lo up")
        yield
    finally:
        assert LIBC.setns(outside, CLONE_NEWNET) == 0
        os.close(outside)


def ip(command, wrapper=()):
    subprocess.run([*wrapper, "ip", *command.split()], check=True)


class Host:
    """containerd and Docker, in the namespace that `wrapper` enters or else in the thread's."""

    def __init__(self, wrapper=(), has_docker=True, storage_driver=None):
        self.wrapper = list(wrapper)
        self.storage_driver = storage_driver or docker("info", "--format", "{{.Driver}}")
        # A socket's path must be short.
        self.directory = Path(tempfile.mkdtemp(prefix="host"))
        self.earlier_docker = os.environ.get("DOCKER_HOST")
        self.address = f"unix://{self.directory}/docker.sock"
        self.log = (self.directory / "log").open("ab")

        # Host networking is that of containerd, so the machine's own will not do.
        config = self.directory / "containerd.toml"
        config.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
        self.socket = self.directory / "containerd.sock"
        self.env = {"DOCKER_HOST": self.address, "CONTAINERD_ADDRESS": str(self.socket)}
        self.dockerd = None
        self.start_containerd()
        load(IMAGE, self.env)
        if has_docker:
            self.start_docker()
            command = [ROOT / "scripts" / "make-image", IMAGE]
            subprocess.run(command, env=os.environ | self.env, check=True)

    def start_containerd(self):
        flags = {
            "config": "containerd.toml",
            "address": self.socket,
            "root": "ctr",
            "state": "ctr-run",
        }
        self.containerd = self.spawn("containerd", flags)
        wait_for(self.socket.exists)

    def restart_containerd(self, how):
        self.containerd.send_signal(how)
        self.containerd.wait(60)
        self.socket.unlink(missing_ok=True)
        self.start_containerd()

    def ctr(self, *arguments):
        return subprocess.check_output(["ctr", f"--address={self.socket}", *arguments], text=True)

    def has(self, container):
        return container in (
            self.ctr("task", "ls") if uses_containerd() else self.docker("ps", "--no-trunc")
        )

    def spawn(self, program, paths, *more):
        flags = [f"--{name}={self.directory / path}" for name, path in paths.items()]
        command = [*self.wrapper, program, *flags, *more]
        return subprocess.Popen(command, stdout=self.log, stderr=self.log)

    def docker(self, *arguments):
        return docker("--host", self.address, *arguments)

    def start_docker(self, **settings):
        (self.directory / "daemon.json").write_text(json.dumps(settings))
        paths = {
            "config-file": "daemon.json",
            "containerd": "containerd.sock",
            "data-root": "data",
            "exec-root": "run",
            "pidfile": "pid",
        }
        more = [f"--host={self.address}"]
        if self.storage_driver == "fuse-overlayfs":
            more.append("--storage-driver=fuse-overlayfs")
        self.dockerd = self.spawn("dockerd", paths, *more)

        def answers():
            assert self.dockerd.poll() is None, (self.directory / "log").read_text()
            command = ["docker", "--host", self.address, "ps"]
            return not subprocess.run(command, check=False, capture_output=True).returncode

        wait_for(answers)

    def stop_docker(self, how=signal.SIGTERM):
        self.dockerd.send_signal(how)
        self.dockerd.wait(60)

    def remove_containers(self):
        if containers := self.docker("ps", "--all", "--quiet").split():
            self.docker("rm", "--force", *containers)

    def close(self):
        try:
            for task in self.ctr("task", "ls", "--quiet").split():
                self.ctr("task", "rm", "--force", task)
            if self.dockerd:
                self.dockerd.send_signal(signal.SIGCONT)
                self.remove_containers()
        finally:
            if self.dockerd:
                self.stop_docker()
            self.containerd.terminate()
            self.containerd.wait()
            self.log.close()
            mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
            for mount in reversed([m for m in mounts if m.startswith(f"{self.directory}/")]):
                subprocess.run(["umount", "--lazy", mount], check=False)
            shutil.rmtree(self.directory, ignore_errors=True)


class Site:
    """Hosts in namespaces of their own, joined by a bridge in the thread's."""

    ADDRESS = "10.77.0.1"

    def __init__(self, cleanup):
        self.cleanup, self.hosts, self.machines = cleanup, [], []
        ip("link add switch up type bridge")
        ip(f"address add {self.ADDRESS}/24 dev switch")

    def add_machine(self):
        """One with no Docker."""
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.cleanup.enter_context(holder).stdout.readline()
        wrapper, number = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"], len(self.machines)
        ip(f"link add port{number} up master switch type veth peer name eth0 netns {holder.pid}")
        for each in [
            "link set lo up",
            "link set eth0 up",
            f"address add 10.77.0.{number + 2}/24 dev eth0",
        ]:
            ip(each, wrapper)
        self.machines.append(wrapper)
        return wrapper

    def add_host(self):
        host = Host(self.add_machine(), has_docker=not uses_containerd())
        self.hosts.append(self.cleanup.enter_context(contextlib.closing(host)))

    def address(self, wrapper):
        return f"10.77.0.{self.machines.index(wrapper) + 2}"

    def plug(self, host, is_plugged):
        """Packets just vanish, with no error at either end."""
        ip(
            f"link set port{self.machines.index(host.wrapper)} {'master switch' if is_plugged else 'nomaster'}"
        )
