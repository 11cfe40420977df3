"""When an image is pulled and removed, against a registry on loopback."""

import json
import signal
import socket
import subprocess

import pytest

from containers import facts
from harness import ctr, docker, load, uses_containerd, wait_for
from registry import PASSWORD, USER, Registry
from steps import container, describe, events, reaches, register, run, runtime_ids, serving

ECR = "123456789012.dkr.ecr.us-east-1.amazonaws.com"


@pytest.fixture
def registry(tmp_path):
    started = Registry(tmp_path)
    yield started
    started.stop()
    subprocess.run(["docker", "rmi", "--force", *started.images], check=False, capture_output=True)


@pytest.fixture
def agent(registry, daemon):
    return lambda **env: daemon("up", env=env).start().client()


def start(ecs, image):
    return run(ecs, register(ecs, "pulled", container(image=image, command=[])))


def outcome(ecs, image):
    return reaches(ecs, start(ecs, image), "STOPPED")


def exit_code(task):
    return task["containers"][0].get("exitCode")


def reason(task):
    return task["containers"][0].get("reason", "")


def test_an_absent_image_is_pulled_and_a_moved_tag_is_followed(agent, registry):
    ecs = agent()
    registry.publish(1)
    first = outcome(ecs, registry.repository)
    assert exit_code(first) == 1
    assert first["pullStartedAt"] <= first["pullStoppedAt"]

    # The registry moves on, and the host keeps the older image under the tag.
    registry.publish(2)
    by_digest = f"{registry.repository}@{first['containers'][0]['imageDigest']}"
    if not uses_containerd():
        docker("tag", by_digest, registry.repository)
    assert exit_code(outcome(ecs, registry.repository)) == 2

    pinned = outcome(ecs, by_digest)
    assert (exit_code(pinned), pinned.get("pullStartedAt")) == (1, None)


@pytest.mark.parametrize(
    ("behavior", "online", "offline"),
    [("default", 2, 2), ("prefer-cached", 2, 2), ("once", 1, 1), ("always", 1, None)],
)
def test_each_behavior_with_an_image_that_was_made_here(agent, registry, behavior, online, offline):
    ecs = agent(ECS_IMAGE_PULL_BEHAVIOR=behavior)
    registry.push(1)
    registry.build(2)
    load(f"{registry.repository}:latest")
    assert exit_code(outcome(ecs, registry.repository)) == online
    registry.stop()
    assert exit_code(outcome(ecs, registry.repository)) == offline


def test_a_cached_tag_runs_when_its_registry_is_down_or_silent(agent, registry):
    ecs = agent()
    docker("rmi", registry.push(3))
    assert exit_code(outcome(ecs, registry.repository)) == 3
    registry.stop()
    assert exit_code(outcome(ecs, registry.repository)) == 3
    with socket.create_server(("127.0.0.1", registry.port)):
        assert exit_code(outcome(ecs, registry.repository)) == 3


def test_a_pull_is_tried_again_until_its_registry_is_back(agent, registry):
    ecs = agent(ECS_IMAGE_PULL_INACTIVITY_TIMEOUT="2s")
    registry.publish(4)
    registry.stop()
    with socket.create_server(("127.0.0.1", registry.port)):
        arn = start(ecs, registry.repository)
        wait_for(lambda: "again, after: no answer in 2 s" in reason(describe(ecs, arn)))
    registry.start()
    assert exit_code(reaches(ecs, arn, "STOPPED")) == 4


def test_a_stop_does_not_wait_for_a_pull_that_hangs(agent, registry):
    ecs = agent()
    registry.stop()
    with socket.create_server(("127.0.0.1", registry.port)):
        arn = start(ecs, registry.repository)
        wait_for(lambda: reason(describe(ecs, arn)) == f"Pulling {registry.repository}:latest")
        ecs.stop_task(task=arn)
        task = reaches(ecs, arn, "STOPPED")
    assert (task["stopCode"], reason(task)) == ("UserInitiated", "")


def test_an_image_that_is_nowhere_fails_its_task(agent, registry):
    task = outcome(agent(), f"{registry.repository}:missing")
    assert task["stopCode"] == "TaskFailedToStart"
    assert reason(task).startswith(f"CannotPullContainerError: {registry.repository}:missing")


def test_a_registry_with_a_login(agent, registry):
    registry.publish(5)
    registry.stop()
    registry.start(needs_login=True)
    assert "no basic auth" in reason(outcome(agent(), registry.repository))
    data = json.dumps({f"http://{registry.host}/v2/": {"username": USER, "password": PASSWORD}})
    ecs = agent(ECS_ENGINE_AUTH_TYPE="docker", ECS_ENGINE_AUTH_DATA=data)
    assert exit_code(outcome(ecs, registry.repository)) == 5


def test_an_image_in_ecr_is_mapped_or_says_how(agent, registry):
    registry.publish(6)
    assert "HOMEPORT_IMAGE_PREFIXES" in reason(outcome(agent(), f"{ECR}/app"))
    ecs = agent(HOMEPORT_IMAGE_PREFIXES=json.dumps({f"{ECR}/": f"{registry.host}/"}))
    task = outcome(ecs, f"{ECR}/app")
    assert (exit_code(task), task["containers"][0]["image"]) == (6, f"{ECR}/app")


def test_only_images_that_the_agent_pulled_are_removed(agent, registry):
    ecs = agent(
        ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION="0s",
        ECS_IMAGE_CLEANUP_INTERVAL="1s",
        ECS_IMAGE_MINIMUM_CLEANUP_AGE="0s",
    )
    theirs = registry.push(1)
    docker("tag", theirs, f"{registry.repository}:theirs")
    docker("push", f"{registry.repository}:theirs")
    load(f"{registry.repository}:theirs")
    ours = registry.publish(2)
    assert exit_code(outcome(ecs, f"{registry.repository}:theirs")) == 1
    assert exit_code(outcome(ecs, registry.repository)) == 2
    if uses_containerd():
        kept = [f"{registry.repository}:theirs"]
        wait_for(lambda: ctr("image", "ls", "-q", f'name~="{registry.host}"').split() == kept)
        return
    wait_for(lambda: ours not in docker("images", "--quiet", "--no-trunc"))
    assert docker("images", "--quiet", "--no-trunc", f"{registry.repository}:theirs") == theirs


@pytest.mark.parametrize(("consistency", "is_pinned"), [("enabled", True), ("disabled", False)])
def test_a_service_keeps_its_image_when_the_tag_moves(registry, agent, consistency, is_pinned):
    first = registry.publish(0)
    ecs = agent()
    register(ecs, "web", container(image=registry.repository, versionConsistency=consistency))
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=1)
    serving(ecs, "web", 1)
    second = registry.publish(1)

    def images(count, where=lambda tasks: True):
        return {facts(each).image for each in runtime_ids(serving(ecs, "web", count, where))}

    ecs.update_service(service="web", desiredCount=2)
    assert images(2) == ({first} if is_pinned else {first, second})
    newer = ecs.update_service(service="web", forceNewDeployment=True)["service"]["deployments"][0]
    assert images(2, lambda tasks: {task["startedBy"] for task in tasks} == {newer["id"]}) == {
        second
    }


def test_a_task_that_must_make_room_serves_until_the_new_image_is_there(registry, agent):
    ecs, bounds = agent(), {"minimumHealthyPercent": 0, "maximumPercent": 100}
    first = register(ecs, "web")
    ecs.create_service(
        serviceName="web", taskDefinition=first, desiredCount=1, deploymentConfiguration=bounds
    )
    wait_for(lambda: "steady state" in events(ecs, "web"))
    (old,) = serving(ecs, "web", 1)
    registry.publish(0)
    registry.process.send_signal(signal.SIGSTOP)
    ecs.update_service(
        service="web", taskDefinition=register(ecs, "web", container(image=registry.repository))
    )
    wait_for(lambda: "is pulling" in events(ecs, "web"))
    assert describe(ecs, old["taskArn"])["desiredStatus"] == "RUNNING"
    registry.process.send_signal(signal.SIGCONT)
    reaches(ecs, old["taskArn"], "STOPPED")
    serving(ecs, "web", 1)
    assert "could not pull" not in events(ecs, "web")
