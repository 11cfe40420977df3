"""A network namespace with no route out and a Docker of its own, which tests may break."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import IMAGE, ROOT, docker, wait_for

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


class Host:
    """While it is open, the test's thread and all that it starts are inside."""

    def __enter__(self):
        self.storage_driver = docker("info", "--format", "{{.Driver}}")
        self.outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        assert LIBC.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # A socket's path must be short.
        self.directory = Path(tempfile.mkdtemp(prefix="host"))
        self.earlier_docker = os.environ.get("DOCKER_HOST")
        os.environ["DOCKER_HOST"] = f"unix://{self.directory}/docker.sock"
        self.log = (self.directory / "log").open("ab")

        # Host networking is that of containerd, so the machine's own will not do.
        config = self.directory / "containerd.toml"
        config.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
        flags = {"config": config, "address": "containerd.sock", "root": "ctr", "state": "ctr-run"}
        self.containerd = self.spawn("containerd", flags)
        wait_for((self.directory / "containerd.sock").exists)
        self.start_docker()
        subprocess.run([ROOT / "scripts" / "make-image", IMAGE], check=True)
        return self

    def spawn(self, program, paths, *more):
        flags = [f"--{name}={self.directory / path}" for name, path in paths.items()]
        return subprocess.Popen([program, *flags, *more], stdout=self.log, stderr=self.log)

    def start_docker(self, **settings):
        (self.directory / "daemon.json").write_text(json.dumps(settings))
        paths = {
            "config-file": "daemon.json",
            "containerd": "containerd.sock",
            "data-root": "data",
            "exec-root": "run",
            "pidfile": "pid",
        }
        more = [f"--host={os.environ['DOCKER_HOST']}"]
        if self.storage_driver == "fuse-overlayfs":
            more.append("--storage-driver=fuse-overlayfs")
        self.dockerd = self.spawn("dockerd", paths, *more)

        def answers():
            assert self.dockerd.poll() is None, (self.directory / "log").read_text()
            return not subprocess.run(["docker", "ps"], check=False, capture_output=True).returncode

        wait_for(answers)

    def stop_docker(self, how=signal.SIGTERM):
        self.dockerd.send_signal(how)
        self.dockerd.wait(60)

    def __exit__(self, *_):
        try:
            self.dockerd.send_signal(signal.SIGCONT)
            if containers := docker("ps", "--all", "--quiet").split():
                docker("rm", "--force", *containers)
        finally:
            self.stop_docker()
            self.containerd.terminate()
            self.containerd.wait()
            self.log.close()
            del os.environ["DOCKER_HOST"]
            os.environ.update({"DOCKER_HOST": self.earlier_docker} if self.earlier_docker else {})
            assert LIBC.setns(self.outside, CLONE_NEWNET) == 0
            os.close(self.outside)
            mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
            for mount in reversed([m for m in mounts if m.startswith(f"{self.directory}/")]):
                subprocess.run(["umount", "--lazy", mount], check=False)
            shutil.rmtree(self.directory, ignore_errors=True)
