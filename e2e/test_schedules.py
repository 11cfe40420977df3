"""Schedules, through EventBridge Scheduler and the command line. `sim` has a year of them."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta, timezone

from automation import CLUSTER, reported
from harness import IDLE, IMAGE, wait_for
from identities import allow, role, trusting
from steps import describe, refused, register

OFF = {"Mode": "OFF"}


def soon(seconds, hours_ahead=0):
    zone = timezone(timedelta(hours=hours_ahead))
    return f"at({datetime.now(zone) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S})"


def started_by(ecs, name):
    asked = {"startedBy": f"chronos-schedule/{name}"}
    listed = [ecs.list_tasks(desiredStatus=it, **asked) for it in ("RUNNING", "STOPPED")]
    return {arn for it in listed for arn in it["taskArns"]}


def test_the_command_schedules_a_task_and_can_skip_a_firing(up, ecs, name):
    add = ["schedule", "add", name]
    job = ["--skip-if-running", "--env=A=b", IMAGE, "sh", "-c", IDLE]
    assert "next runs at" in up.output(*add, "cron(0 3 * * ? *)", "--time-zone=Asia/Tokyo", *job)
    assert "T18:00:00Z" in up.output("schedule")
    up.output(*add, "rate(1 hour)", *job)
    (task,) = wait_for(lambda: started_by(ecs, name))
    assert describe(ecs, task)["overrides"]["containerOverrides"][0]["command"][0] == "sh"
    up.output(*add, soon(1), *job)
    assert "SKIPPED" in reported(up, name, "is still running")
    assert started_by(ecs, name) == {task}
    assert "Started the task" in up.output("schedule", "history", name)

    up.output(*add, soon(1), IMAGE, "sh", "-c", "exit 3<aws.scheduler.attempt-number>")
    assert "FAILED" in reported(up, name, "exited with 31")

    assert "position 12" in up.command(*add, "cron(0 3 * 13 ? *)", IMAGE).stderr
    assert "time zone" in up.command(*add, "rate(1 day)", "--time-zone=Mars", IMAGE).stderr
    up.output("schedule", "rm", name)
    assert name not in up.output("schedule")
    ecs.stop_task(task=task)


def test_a_schedule_reads_back_as_it_was_given(up, ecs, name):
    scheduler = up.client("scheduler")
    scheduler.create_schedule_group(Name=name)
    target = {
        "Arn": CLUSTER,
        "RoleArn": role(up, name),
        "EcsParameters": {"TaskDefinitionArn": register(ecs, name)},
    }
    given = {
        "Name": "nightly",
        "GroupName": name,
        "ScheduleExpression": "cron(30 2 ? * MON-FRI *)",
        "ScheduleExpressionTimezone": "Europe/Paris",
        "StartDate": datetime(2100, 1, 1, tzinfo=UTC),
        "FlexibleTimeWindow": OFF,
        "Target": target,
    }
    scheduler.create_schedule(**given)
    assert scheduler.get_schedule(Name="nightly", GroupName=name).items() >= given.items()
    assert len(scheduler.list_schedules(GroupName=name)["Schedules"]) == 1
    with refused("ConflictException", status=409):
        scheduler.create_schedule(**given)
    with refused("ValidationException", "aws-sdk"):
        universal = {"Arn": "arn:aws:scheduler:::aws-sdk:ecs:updateService", "RoleArn": "r"}
        scheduler.update_schedule(**given | {"Target": universal})
    scheduler.delete_schedule_group(Name=name)
    with refused("ResourceNotFoundException", status=404):
        scheduler.get_schedule(Name="nightly", GroupName=name)


def test_a_firing_that_fell_in_an_outage_starts_one_task_however_often_the_server_dies(daemon):
    up = daemon("up").start()
    ecs, trust = up.client(), trusting({"Service": "scheduler.amazonaws.com"})
    target = {
        "Arn": CLUSTER,
        "RoleArn": role(up, "scheduler", allow("ecs:RunTask"), trust=trust),
        "EcsParameters": {"TaskDefinitionArn": register(ecs, "job")},
    }
    scheduler, due = up.client("scheduler"), time.time() + 3
    scheduler.create_schedule(
        Name="once",
        ScheduleExpression=soon(2, hours_ahead=9),
        ScheduleExpressionTimezone="Asia/Tokyo",
        FlexibleTimeWindow=OFF,
        Target=target,
    )
    up.stop(signal.SIGKILL)
    wait_for(lambda: time.time() > due)
    for _ in range(3):
        up.start().stop(signal.SIGKILL)
    up.start()
    wait_for(lambda: started_by(ecs, "once"))
    (listed,) = json.loads(up.output("schedule", "--json"))
    assert (listed["waitingCount"], listed.get("nextAt")) == (0, None)
    assert len(started_by(ecs, "once")) == 1
