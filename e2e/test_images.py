"""When an image is pulled, against a registry on loopback."""

import json
import socket
import subprocess

import pytest
from harness import IMAGE, ROOT, docker, free_port, http_get, wait_for
from steps import container, describe, reaches, register, run


class Registry:
    def __init__(self, directory):
        self.port = free_port()
        self.repository = f"127.0.0.1:{self.port}/app"
        config = directory / "registry.yml"
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(directory)}},
            "http": {"addr": f"127.0.0.1:{self.port}"},
        }
        config.write_text(json.dumps(settings))
        self.process = subprocess.Popen([ROOT / ".tools" / "docker-registry", "serve", config])
        self.images = []
        wait_for(lambda: http_get(f"http://127.0.0.1:{self.port}/v2/"))

    def build(self, code):
        """Tags as `latest` a new image that exits with `code`."""
        source = docker("create", IMAGE)
        change = f'CMD ["sh", "-c", "exit {code}"]'
        self.images.append(docker("commit", "--change", change, source, self.repository))
        docker("rm", source)
        return self.images[-1]

    def push(self, code):
        image = self.build(code)
        docker("push", self.repository)
        return image

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def registry(up, tmp_path):
    started = Registry(tmp_path)
    yield started
    started.stop()
    if containers := up.containers("--all"):
        docker("rm", "--force", *containers)
    subprocess.run(["docker", "rmi", "--force", *started.images], check=False, capture_output=True)


def start(ecs, image):
    return run(ecs, register(ecs, "pulled", container(image=image, command=[])))


def outcome(ecs, image):
    return reaches(ecs, start(ecs, image), "STOPPED")


def exit_code(task):
    return task["containers"][0]["exitCode"]


def test_an_absent_image_is_pulled_and_a_moved_tag_is_followed(ecs, registry):
    docker("rmi", registry.push(1))
    first = outcome(ecs, registry.repository)
    assert exit_code(first) == 1
    assert first["pullStartedAt"] <= first["pullStoppedAt"]

    # The registry moves on, and the host keeps the older image under the tag.
    docker("rmi", registry.push(2))
    by_digest = f"{registry.repository}@{first['containers'][0]['imageDigest']}"
    docker("tag", by_digest, registry.repository)
    assert exit_code(outcome(ecs, registry.repository)) == 2

    pinned = outcome(ecs, by_digest)
    assert (exit_code(pinned), pinned.get("pullStartedAt")) == (1, None)


def test_an_image_that_was_made_here_is_not_pulled(ecs, registry):
    registry.push(1)
    registry.build(2)
    task = outcome(ecs, registry.repository)
    assert (exit_code(task), task.get("pullStartedAt")) == (2, None)


def test_a_cached_tag_runs_when_its_registry_is_down_or_silent(ecs, registry):
    registry.push(3)
    registry.stop()
    assert exit_code(outcome(ecs, registry.repository)) == 3
    with socket.create_server(("127.0.0.1", registry.port)):
        arn = start(ecs, registry.repository)
        wait_for(lambda: "Pulling" in describe(ecs, arn)["containers"][0].get("reason", ""))
        assert exit_code(reaches(ecs, arn, "STOPPED")) == 3


def test_an_image_that_is_nowhere_fails_its_task(ecs, registry):
    task = outcome(ecs, f"{registry.repository}:missing")
    assert task["stopCode"] == "TaskFailedToStart"
    assert task["containers"][0]["reason"].startswith("CannotPullContainerError")
    assert "app:missing" in task["containers"][0]["reason"]
