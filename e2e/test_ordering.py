"""Dependencies, health and the ways in which a task ends."""

import pytest

from containers import execute, facts
from harness import docker, wait_for
from steps import container, describe, invalid, reaches, register, run, runtime_id, started

pytestmark = pytest.mark.usefixtures("free_host")


def needs(other, condition):
    return [{"containerName": other, "condition": condition}]


@pytest.mark.parametrize(
    ("init", "cause"),
    [
        ({"command": ["sh", "-c", "exit 1"]}, "exited with code 1"),
        ({"command": ["/nope"]}, "never ran: CannotStartContainerError"),
        ({"image": "127.0.0.1:9/absent"}, "never ran: CannotPullContainerError"),
    ],
)
def test_a_failed_init_container_stops_the_task_and_is_named(ecs, name, init, cause):
    register(
        ecs,
        name,
        container(name="init", essential=False, **init),
        container(name="second", essential=False, dependsOn=needs("init", "SUCCESS")),
        container(name="third", dependsOn=needs("second", "START")),
    )
    task = reaches(ecs, run(ecs, name), "STOPPED")
    assert task["stopCode"] == "TaskFailedToStart"
    assert "container 'second' (START) never ran" in task["stoppedReason"]
    assert f"container 'init' (SUCCESS) {cause}" in task["stoppedReason"]


def test_a_sidecar_that_has_exited_does_not_block_its_dependent(ecs, name):
    task = started(
        ecs,
        name,
        container("exit 3", name="side", essential=False),
        container("true", name="slow", essential=False, dependsOn=needs("side", "COMPLETE")),
        container(dependsOn=needs("side", "START") + needs("slow", "SUCCESS")),
    )
    assert [each.get("exitCode") for each in task["containers"]] == [3, 0, None]


def test_health_releases_a_dependent_and_shutdown_is_in_reverse(ecs, name):
    script = "test -e /ok || { echo no database yet; exit 1; }"
    check = {"command": ["CMD-SHELL", script], "interval": 5, "retries": 1}
    db, app = container(name="db", healthCheck=check), container(dependsOn=needs("db", "HEALTHY"))
    arn = run(ecs, register(ecs, name, db, app))
    wait_for(lambda: describe(ecs, arn)["healthStatus"] == "UNHEALTHY")
    task = describe(ecs, arn)
    assert [each["reason"] for each in task["containers"]] == [
        "Health check failed: no database yet",
        "Waiting for container 'db' to reach HEALTHY",
    ]

    execute(runtime_id(task), "touch", "/ok")
    task = reaches(ecs, arn, "RUNNING")
    assert (task["healthStatus"], task["containers"][0].get("reason")) == ("HEALTHY", None)
    assert task["containers"][1]["healthStatus"] == "UNKNOWN"

    ecs.stop_task(task=arn)
    reaches(ecs, arn, "STOPPED")
    db, app = (facts(runtime_id(task, n)).finished_at for n in range(2))
    assert app < db


def test_a_start_timeout(ecs, name):
    init = container(name="init", essential=False, startTimeout=1)
    register(ecs, name, init, container(dependsOn=needs("init", "COMPLETE")))
    task = reaches(ecs, run(ecs, name), "STOPPED")
    assert "'init' (COMPLETE) did not get there in 1 s" in task["stoppedReason"]


def test_a_child_that_is_killed_for_memory_is_not_the_container(ecs, name):
    script = "dd if=/dev/zero of=/dev/null bs=512M count=1; test $? = 137"
    (found,) = reaches(ecs, run(ecs, register(ecs, name, container(script))), "STOPPED")[
        "containers"
    ]
    assert (found["exitCode"], found.get("reason")) == (0, None)


def test_a_time_limit(ecs, name):
    def limit(value):
        return [{"key": "homeport:timeout", "value": value}]

    register(ecs, name)
    task = reaches(ecs, run(ecs, name, tags=limit("2s")), "STOPPED")
    assert task["stoppedReason"] == "Task reached its time limit of 2s"
    with invalid("homeport:timeout", "like 15m"):
        run(ecs, name, tags=limit("soon"))
    with invalid("cannot be changed"):
        ecs.tag_resource(resourceArn=run(ecs, name), tags=limit("1h"))


@pytest.mark.only_docker
def test_a_container_that_is_restarted_or_renamed_by_hand_does_not_escape(up, ecs, name):
    restarted, renamed = (started(ecs, name, container()) for _ in range(2))
    docker("stop", runtime_id(restarted))
    reaches(ecs, restarted["taskArn"], "STOPPED")
    docker("start", runtime_id(restarted))
    docker("rename", runtime_id(renamed), f"other-{runtime_id(renamed)}")
    ecs.stop_task(task=renamed["taskArn"])
    wait_for(lambda: not up.containers())
