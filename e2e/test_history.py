"""Stopped tasks, after they have left the server's memory."""

import contextlib
import sqlite3

from harness import wait_for
from steps import container, describe, reaches, register, run, serving


def stopped(ecs, **filters):
    pages = ecs.get_paginator("list_tasks").paginate(
        desiredStatus="STOPPED", PaginationConfig={"PageSize": 4}, **filters
    )
    return [arn for page in pages for arn in page["taskArns"]]


def in_memory(server):
    with contextlib.closing(sqlite3.connect(server.data / "server" / "homeport.db")) as store:
        return store.execute("SELECT count(*) FROM records WHERE kind = 'task'").fetchone()[0]


def test_a_timeline_tells_what_happened_and_why_after_a_restart_too(daemon):
    up = daemon("up", "--history-limit=10").start()
    ecs, homeport = up.client(), up.client("homeport")
    register(ecs, "web", container(healthCheck={"command": ["CMD", "true"], "interval": 5}))
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=1)
    (task,) = serving(ecs, "web", 1, lambda tasks: tasks[0]["healthStatus"] == "HEALTHY")
    ecs.update_service(service="web", desiredCount=0)
    before = reaches(ecs, task["taskArn"], "STOPPED")
    reaches(ecs, run(ecs, register(ecs, "job", container("exit 3"))), "STOPPED")
    wait_for(lambda: in_memory(up) == 1)
    up.stop()
    up.start()

    assert describe(ecs, task["taskArn"]) == ecs.stop_task(task=task["taskArn"])["task"] == before
    assert stopped(ecs, serviceName="web") == [task["taskArn"]]
    timeline = homeport.describe_task_timeline(task=task["taskArn"])["timeline"]
    assert (
        " ".join(each["event"] for each in timeline)
        == "QUEUED PLACED STARTED HEALTHY STOPPING EXITED"
    )
    assert timeline[-2]["detail"].startswith("Scaling activity")
    assert timeline[-1]["detail"] == "app: exit code 0"


def test_the_oldest_go_when_there_are_too_many(daemon):
    server = daemon("server", "--history-limit=20").start()
    with server.fleet("--hosts=1"):
        ecs, tasks = server.client(), []
        for family in ["even", "odd"]:
            register(ecs, family)
        for number in range(30):
            tasks.append(run(ecs, ["even", "odd"][number % 2]))
            ecs.stop_task(task=tasks[-1])
            reaches(ecs, tasks[-1], "STOPPED")
    wait_for(lambda: stopped(ecs) == sorted(tasks[10:]))
    assert in_memory(server) == 2
    assert stopped(ecs, family="odd") == sorted(tasks[11::2])
    assert ecs.describe_tasks(tasks=tasks[:1])["failures"][0]["reason"] == "MISSING"
