"""Rolling deployments and their rollback, on real containers."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import docker, docker_events, wait_for
from steps import (
    container,
    describe,
    events,
    invalid,
    refused,
    register,
    runtime_ids,
    service,
    serving,
)

BREAKER = {"deploymentCircuitBreaker": {"enable": True, "rollback": True}}
QUICK_CHECK = {"interval": 5, "retries": 1}


@pytest.fixture(autouse=True)
def _delete_afterwards(ecs, name):
    yield
    ecs.delete_service(service=name, force=True)


def create(ecs, name, count=1, **settings):
    definition = register(ecs, name)
    ecs.create_service(serviceName=name, taskDefinition=definition, desiredCount=count, **settings)
    return serving(ecs, name, count)


def latest(ecs, name, status):
    """The newest service deployment, once its status starts so."""
    arn = ecs.list_service_deployments(service=name)["serviceDeployments"][0][
        "serviceDeploymentArn"
    ]

    def check():
        (found,) = ecs.describe_service_deployments(serviceDeploymentArns=[arn])[
            "serviceDeployments"
        ]
        return found["status"].startswith(status) and found

    return wait_for(check, 120)


def test_a_rolling_update_of_ten_stays_within_its_bounds_by_dockers_count(up, ecs, name):
    bounds = {"minimumHealthyPercent": 80, "maximumPercent": 100}
    create(
        ecs,
        name,
        10,
        deploymentConfiguration=bounds,
        tags=[{"key": "homeport:settle", "value": "0.2s"}],
    )
    since, newer = time.time(), register(ecs, name)
    ecs.update_service(service=name, taskDefinition=newer)
    latest(ecs, name, "SUCCESSFUL")
    aws = [
        Path(sys.executable).parent / "aws",
        "ecs",
        "wait",
        "services-stable",
        "--services",
        name,
    ]
    subprocess.run(aws, env=os.environ | up.variables(), check=True)

    family = f"--filter=label=com.amazonaws.ecs.task-definition-family={name}"
    kinds = [f"--filter=event={kind}" for kind in ["start", "kill", "die"]]
    actions = [event["Action"] for event in docker_events(since, family, *kinds)]
    assert (actions.count("start"), actions.count("die")) == (10, 10)
    for seen in (actions[:end] for end in range(len(actions))):
        assert seen.count("kill") - seen.count("start") <= 2
        assert seen.count("start") <= seen.count("die")
    assert {task["taskDefinitionArn"] for task in serving(ecs, name, 10)} == {newer}


@pytest.mark.parametrize(
    "bad",
    [
        container("exit 1"),
        container(healthCheck={"command": ["CMD", "false"]} | QUICK_CHECK),
        container(image="127.0.0.1:1/absent"),
    ],
    ids=["exits", "unhealthy", "no image"],
)
def test_a_bad_revision_rolls_back_to_an_inactive_one(ecs, name, bad):
    old = create(ecs, name, 3)
    latest(ecs, name, "SUCCESSFUL")
    good = ecs.deregister_task_definition(taskDefinition=f"{name}:1")["taskDefinition"]
    ecs.update_service(
        service=name, taskDefinition=register(ecs, name, bad), deploymentConfiguration=BREAKER
    )
    record = latest(ecs, name, "ROLLBACK")
    assert record["statusReason"] == "ECS deployment circuit breaker: tasks failed to start."
    breaker = record["deploymentCircuitBreaker"]
    assert (breaker["status"], breaker["threshold"]) == ("TRIGGERED", 3)
    assert record["rollback"]["serviceRevisionArn"] == record["sourceServiceRevisions"][0]["arn"]
    assert service(ecs, name)["taskDefinition"] == good["taskDefinitionArn"]
    assert runtime_ids(serving(ecs, name, 3)) == runtime_ids(old)
    assert "rolling back to deployment" in events(ecs, name)


def test_a_deployment_is_found_as_opentofu_finds_it_and_can_be_stopped(ecs, name):
    create(ecs, name)
    first = latest(ecs, name, "SUCCESSFUL")
    never = container(healthCheck={"command": ["CMD", "false"], "startPeriod": 300})
    began, newer = time.time(), register(ecs, name, never)
    updated = ecs.update_service(service=name, taskDefinition=newer)["service"]
    listed = ecs.list_service_deployments(
        service=updated["serviceArn"], createdAt={"after": first["finishedAt"]}
    )
    (brief,) = listed["serviceDeployments"]
    assert brief["targetServiceRevisionArn"].endswith(
        updated["deployments"][0]["id"].removeprefix("ecs-svc")
    )
    assert brief["createdAt"].timestamp() > began
    arns = [brief["targetServiceRevisionArn"], brief["targetServiceRevisionArn"] + "0"]
    described = ecs.describe_service_revisions(serviceRevisionArns=arns)
    assert described["serviceRevisions"][0]["taskDefinition"] == newer
    assert described["failures"] == [{"arn": arns[1], "reason": "MISSING"}]

    ecs.stop_service_deployment(
        serviceDeploymentArn=brief["serviceDeploymentArn"], stopType="ROLLBACK"
    )
    latest(ecs, name, "ROLLBACK_SUCCESSFUL")
    with refused("ConflictException", "ROLLBACK_SUCCESSFUL"):
        ecs.stop_service_deployment(serviceDeploymentArn=brief["serviceDeploymentArn"])
    with refused("ServiceDeploymentNotFoundException"):
        ecs.stop_service_deployment(serviceDeploymentArn=brief["serviceDeploymentArn"] + "x")
    pages = ecs.list_service_deployments(service=name, maxResults=1)
    older = ecs.list_service_deployments(service=name, nextToken=pages["nextToken"])
    assert [each["status"] for each in older["serviceDeployments"]] == ["SUCCESSFUL"]


def test_a_task_protects_itself_from_a_deployment_and_then_lets_go(ecs, name):
    (task,) = create(ecs, name, propagateTags="SERVICE", tags=[{"key": "a", "value": "b"}])
    assert describe(ecs, task["taskArn"])["tags"] == [{"key": "a", "value": "b"}]

    def put(body):
        script = """
            address=${ECS_AGENT_URI#http://}; host=${address%%/*}
            printf 'PUT /%s/task-protection/v1/state HTTP/1.1\\r\\nContent-Length: %s\\r\\n\\r\\n%s' \
                "${address#*/}" ${#0} "$0" >/tmp/request
            nc ${host%:*} ${host#*:} -e sh -c 'cat /tmp/request; cat >/tmp/reply'; tail -n 1 /tmp/reply
        """
        return json.loads(
            docker("exec", *runtime_ids([task]), "sh", "-c", script, json.dumps(body))
        )

    assert put({"ProtectionEnabled": True, "ExpiresInMinutes": 5})["protection"]["ExpirationDate"]
    assert "2880" in put({"ProtectionEnabled": True, "ExpiresInMinutes": 0})["error"]["Message"]
    assert "ProtectionEnabled" in put({})["error"]["Message"]
    read = 'wget -q -O - "$ECS_AGENT_URI/task-protection/v1/state"'
    assert json.loads(docker("exec", *runtime_ids([task]), "sh", "-c", read))["protection"][
        "ProtectionEnabled"
    ]

    ecs.update_service(service=name, forceNewDeployment=True)
    wait_for(lambda: "1 tasks under protection" in events(ecs, name))
    (new,) = set(ecs.list_tasks(serviceName=name)["taskArns"]) - {task["taskArn"]}
    reply = ecs.update_task_protection(
        cluster="default", tasks=[new, "0" * 32], protectionEnabled=True
    )
    assert [each["reason"] for each in reply["failures"]] == ["DEPLOYMENT_BLOCKED", "MISSING"]
    assert put({"ProtectionEnabled": False})["protection"]["ExpirationDate"] is None
    latest(ecs, name, "SUCCESSFUL")


def test_task_sets_are_scaled_promoted_and_deleted(ecs, name):
    ecs.create_service(serviceName=name, desiredCount=3, deploymentController={"type": "EXTERNAL"})
    target = {"cluster": "default", "service": name}

    def add(percent, **more):
        scale = {"unit": "PERCENT", "value": percent}
        return ecs.create_task_set(
            **target, taskDefinition=register(ecs, name), scale=scale, **more
        )["taskSet"]

    def steady():
        sets = ecs.describe_task_sets(**target)["taskSets"]
        is_steady = all(each["stabilityStatus"] == "STEADY_STATE" for each in sets)
        return is_steady and [(each["status"], each["runningCount"]) for each in sets]

    blue, green = add(100), add(1, tags=[{"key": "colour", "value": "green"}])
    assert wait_for(steady) == [("ACTIVE", 1), ("ACTIVE", 3)]
    assert (
        ecs.list_tags_for_resource(resourceArn=green["taskSetArn"])["tags"] == green["tags"] != []
    )
    ecs.update_task_set(**target, taskSet=green["id"], scale={"value": 50})
    ecs.update_service_primary_task_set(**target, primaryTaskSet=green["taskSetArn"])
    assert service(ecs, name)["taskDefinition"] == green["taskDefinition"]
    with invalid("scaled above 0"):
        ecs.delete_task_set(**target, taskSet=blue["id"])
    ecs.delete_task_set(**target, taskSet=blue["id"], force=True)
    wait_for(lambda: steady() == [("PRIMARY", 2)])

    with refused("TaskSetNotFoundException"):
        ecs.update_task_set(**target, taskSet=blue["id"], scale={"value": 1})
    with invalid("between 0 and 100"):
        add(101)
    with invalid("CreateTaskSet"):
        ecs.update_service(service=name, forceNewDeployment=True)
