"""Events, the rules that match them, and their way to each kind of target."""

import json
import signal
import threading

import pytest

from automation import (
    ALLOW_LOOPBACK,
    CLUSTER,
    Receiver,
    destination,
    log_target,
    logged,
    reported,
    rule,
    send,
)
from harness import wait_for
from identities import ACCOUNT, allow, denied, role, trusting, user
from steps import container, describe, reaches, refused, register, run, serving

CALL = "AWS API Call via CloudTrail"


def test_tasks_services_and_hosts_are_told_of_in_the_shapes_of_ecs(up, ecs, name):
    rule(up, name, {"source": ["aws.ecs"]}, log_target(up, name))
    task = run(ecs, register(ecs, name, container("exit 3")))
    reaches(ecs, task, "STOPPED")
    ecs.create_service(serviceName=name, taskDefinition=register(ecs, name), desiredCount=1)
    serving(ecs, name, 1)

    def details(kind):
        return [it["detail"] for it in logged(up, name) if it["detail-type"] == f"ECS {kind}"]

    wait_for(lambda: "SERVICE_STEADY_STATE" in str(details("Service Action")))
    own = [it for it in details("Task State Change") if it["taskArn"] == task]
    assert [it["version"] for it in own] == sorted({it["version"] for it in own})
    assert (own[0]["lastStatus"], own[-1]["lastStatus"]) == ("PENDING", "STOPPED")
    assert own[-1]["containers"][0]["exitCode"] == 3
    assert own[-1]["stoppedAt"].endswith("Z")
    names = [it["eventName"] for it in details("Deployment State Change")]
    assert names[0] == "SERVICE_DEPLOYMENT_IN_PROGRESS"
    assert details("Container Instance State Change")[0]["clusterArn"] == CLUSTER
    ecs.delete_service(service=name, force=True)


def test_a_call_that_changes_something_is_an_event_without_its_secrets(up, ecs, name):
    rule(up, name, {"detail-type": [CALL]}, log_target(up, name))
    variable = {"name": "PASSWORD", "value": "hush"}
    definition = register(ecs, name, container(environment=[variable]))
    ecs.describe_task_definition(taskDefinition=definition)
    up.client("secretsmanager").create_secret(Name=name, SecretString="hush")
    up.client("ssm").put_parameter(Name=name, Value="hush", Type="SecureString")
    key = user(up, name)

    found = wait_for(lambda: "CreateAccessKey" in str(all := logged(up, name)) and all)
    calls = {it["detail"]["eventName"]: it["detail"] for it in found}
    registered = calls["RegisterTaskDefinition"]
    assert registered["requestParameters"]["family"] == name
    assert registered["responseElements"]["taskDefinition"]["taskDefinitionArn"] == definition
    assert {"CreateSecret", "PutParameter"} <= calls.keys()
    assert "DescribeTaskDefinition" not in calls
    assert "hush" not in str(found)
    assert key["aws_secret_access_key"] not in str(found)


def test_bad_patterns_and_targets_are_refused_by_place_and_by_name(up, name):
    events = up.client("events")
    event = json.dumps({"source": "a", "detail": {"n": 5}})
    for pattern, result in [
        ({"detail": {"n": [{"numeric": [">", 4]}]}}, True),
        ({"a": [1]}, False),
    ]:
        assert (
            events.test_event_pattern(EventPattern=json.dumps(pattern), Event=event)["Result"]
            is result
        )
    with refused("InvalidEventPatternException", "line 1 column 13"):
        events.put_rule(Name=name, EventPattern='{"source": [}')
    with refused("InvalidEventPatternException", "$.detail.n[0]", "prefixx"):
        events.put_rule(Name=name, EventPattern='{"detail": {"n": [{"prefixx": "a"}]}}')
    with refused("ValidationException", "position 8"):
        events.put_rule(Name=name, ScheduleExpression="cron(0 25 * * ? *)")
    with refused("ValidationException", "arn:aws:sqs"):
        rule(up, name, {"source": [name]}, {"Arn": f"arn:aws:sqs:us-east-1:{ACCOUNT}:queue"})
    for url in ["http://127.0.0.1:9/", "http://[::ffff:127.0.0.1]:9/"]:
        with refused("ValidationException", "--allow-destinations"):
            destination(up, f"{name}{len(url)}", url)
    forged = {"Source": "aws.ecs", "DetailType": "x", "Detail": "{}"}
    assert events.put_events(Entries=[forged])["FailedEntryCount"] == 1


def test_a_name_that_leads_to_loopback_is_not_called(up, name):
    with Receiver() as receiver:
        target = destination(up, name, receiver.url.replace("127.0.0.1", "localhost"))
        rule(up, name, {"source": [name]}, target)
        send(up, name, {})
        reported(up, name, "--allow-destinations")
        assert receiver.requests == []


def test_http_targets_are_tried_again_and_a_slow_one_holds_up_no_other(daemon):
    server, release, statuses = daemon("server", ALLOW_LOOPBACK).start(), threading.Event(), [503]

    def answer(path):
        if path == "/slow":
            release.wait(60)
        return {"/flaky": statuses[0], "/gone": 404}.get(path, 200)

    with Receiver(answer) as receiver:
        paths = ["slow", "flaky", "gone", "fast"]
        *others, fast = [destination(server, it, f"{receiver.url}/{it}") for it in paths]
        template = {"InputPathsMap": {"n": "$.detail.n"}, "InputTemplate": '{"text": "got <n>"}'}
        rule(server, "all", {"source": ["app"]}, *others, fast | {"InputTransformer": template})
        for first in (0, 10):
            send(server, "app", *({"n": f'"{n}'} for n in range(first, first + 10)))
        wait_for(lambda: len(receiver.bodies("/fast")) == 20)
        assert {"text": 'got "7'} in receiver.bodies("/fast")
        assert receiver.requests[0][1]["x-key"] == "hush"
        assert len({it["id"] for it in receiver.bodies("/slow")}) < 20

        assert "404" in reported(server, "all", "503")
        wait_for(lambda: "undelivered" in str(server.client("logs").describe_log_groups()))
        wait_for(lambda: len(logged(server, "/homeport/undelivered")) == 20)
        statuses[0] = 200
        release.set()
        wait_for(lambda: json.loads(server.output("rules", "--json"))[0]["waitingCount"] == 0)
        assert len({it["id"] for it in receiver.bodies("/slow")}) == 20


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_crash_loses_no_event_of_a_change_that_was_stored(daemon, servers, store):
    all = (
        servers(2, ALLOW_LOOPBACK)
        if store == "postgres"
        else [daemon("server", ALLOW_LOOPBACK).start()]
    )
    first, statuses = all[0], [503]
    with Receiver(lambda _: statuses[0]) as receiver:
        pattern = {"detail": {"eventName": ["CreateCluster"]}}
        rule(first, "clusters", pattern, destination(first, "hook", receiver.url + "/"))
        ecs = first.client()
        made = {ecs.create_cluster(clusterName=f"c{n}")["cluster"]["clusterArn"] for n in range(20)}
        first.stop(signal.SIGKILL)
        receiver.requests.clear()
        statuses[0] = 200
        if store == "sqlite":
            first.start()

        def told():
            return {
                it["detail"]["responseElements"]["cluster"]["clusterArn"]
                for it in receiver.bodies("/")
            }

        wait_for(lambda: told() == made)


def test_whoever_makes_a_task_target_passes_its_roles_and_its_rule_need_not(up, ecs, name):
    task_role = role(up, f"{name}-task")
    own = container("exit $CODE")
    definition = register(ecs, name, own, networkMode="host", taskRoleArn=task_role)
    trust = trusting({"Service": "events.amazonaws.com"})
    rule_role = role(up, f"{name}-rule", allow("ecs:RunTask", definition), trust=trust)
    overrides = '{"containerOverrides": [{"name": "app", "environment": [{"name": "CODE", "value": <code>}]}]}'
    target = {
        "Id": "task",
        "Arn": CLUSTER,
        "RoleArn": rule_role,
        "EcsParameters": {"TaskDefinitionArn": definition},
        "InputTransformer": {
            "InputPathsMap": {"code": "$.detail.code"},
            "InputTemplate": overrides,
        },
    }
    up.client("events").put_rule(Name=name, EventPattern=json.dumps({"source": [name]}))

    def put_as(who, *roles):
        key = user(up, f"{name}{who}", allow("events:*"), allow("iam:PassRole", roles))
        up.client("events", **key).put_targets(Rule=name, Targets=[target])

    with denied("iam:PassRole", task_role):
        put_as("a", rule_role)
    put_as("b", rule_role, task_role)
    send(up, name, {"code": "7"})
    listed = {"startedBy": f"events-rule/{name}", "desiredStatus": "STOPPED"}
    (task,) = wait_for(lambda: ecs.list_tasks(**listed)["taskArns"])
    reaches(ecs, task, "STOPPED")
    assert describe(ecs, task)["containers"][0]["exitCode"] == 7

    up.client("iam").delete_role_policy(RoleName=f"{name}-rule", PolicyName="p")
    send(up, name, {"code": "7"})
    reported(up, name, "ecs:RunTask")


def test_a_rule_that_triggers_itself_is_slowed_and_reported(up, ecs, name):
    definition = register(ecs, name, container("true"))
    pattern = {
        "detail": {"taskDefinitionArn": [definition], "lastStatus": ["PENDING"], "version": [1]}
    }
    rule(up, name, pattern, {"Arn": CLUSTER, "EcsParameters": {"TaskDefinitionArn": definition}})
    run(ecs, definition)
    reported(up, name, "triggers itself")
    up.client("events").remove_targets(Rule=name, Ids=["t0"])
    listed = [ecs.list_tasks(family=name, desiredStatus=it) for it in ("RUNNING", "STOPPED")]
    assert len({arn for it in listed for arn in it["taskArns"]}) < 20
