"""A Docker that hangs or restarts, on a test host."""

import signal

import pytest

from harness import docker, http_get, inspect, wait_for
from steps import container, describe, reaches, run, runtime_id, started

EXIT = {"containerOverrides": [{"name": "app", "command": ["true"]}]}


def await_ready(up, status):
    wait_for(lambda: http_get(f"{up.url}/readyz")[0] == status)


def test_a_docker_that_hangs_is_waited_for_and_named(host, daemon):
    up = daemon("up").start()
    ecs = up.client()
    kept = started(ecs, "idle", container())
    host.dockerd.send_signal(signal.SIGSTOP)
    try:
        arn = run(ecs, "idle")
        waiting = "Waiting for the container runtime: no answer"
        wait_for(lambda: waiting in describe(ecs, arn)["containers"][0].get("reason", ""))
    finally:
        host.dockerd.send_signal(signal.SIGCONT)
    assert up.containers() <= {runtime_id(kept), runtime_id(reaches(ecs, arn, "RUNNING"))}
    assert describe(ecs, kept["taskArn"])["lastStatus"] == "RUNNING"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_without_live_restore_tasks_stop_with_that_cause(host, daemon, how):
    up = daemon("up").start()
    ecs = up.client()
    task = started(ecs, "idle", container())
    host.stop_docker(how)
    await_ready(up, 503)
    host.start_docker()
    assert "without live-restore" in reaches(ecs, task["taskArn"], "STOPPED")["stoppedReason"]
    await_ready(up, 200)
    ended = reaches(ecs, run(ecs, "idle", overrides=EXIT), "STOPPED")
    assert ended["stoppedReason"] == "Essential container in task exited"


def test_with_live_restore_tasks_run_on(host, daemon):
    host.stop_docker()
    host.start_docker(**{"live-restore": True})
    up = daemon("up").start()
    ecs = up.client()
    task = started(ecs, "idle", container())
    began = inspect(runtime_id(task))["State"]["StartedAt"]
    host.stop_docker()
    await_ready(up, 503)
    host.start_docker(**{"live-restore": True})
    await_ready(up, 200)
    assert inspect(runtime_id(task))["State"]["StartedAt"] == began
    assert describe(ecs, task["taskArn"])["lastStatus"] == "RUNNING"

    docker("kill", runtime_id(task))
    ended = reaches(ecs, task["taskArn"], "STOPPED")
    assert ended["stoppedReason"] == "Essential container in task exited"
