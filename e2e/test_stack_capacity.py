"""CDK's templates, unedited, with real containers on hosts that the stacks launch."""

import copy
import json

import pytest

from harness import Daemon, docker, http_get, wait_for
from inventory import inventory
from stacks import CDK, Stack, build_cdks_image, ref

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def server(host, tmp_path_factory):
    build_cdks_image()
    env = {"HOMEPORT_VPC_NETWORKING": "true", "HOMEPORT_LINK_LOCAL_METADATA": "true"}
    shared = Daemon("up", tmp_path_factory.mktemp("up"), "--instance-driver=local", env=env)
    try:
        yield shared.start()
    finally:
        shared.destroy()
    assert "panicked" not in shared.log.read_text()


@pytest.fixture
def stack(server, name):
    """It must go in one try, and leave nothing."""
    before, own = inventory(server), Stack(server, name)
    yield own
    known = own.failures()
    assert own.delete().failures() == known
    assert inventory(server) == before
    assert docker("ps", "--quiet") == ""


def template(name):
    return json.loads((CDK / f"{name}.template.json").read_text())


def named(template, kind):
    return [name for name, it in template["Resources"].items() if it["Type"] == f"AWS::{kind}"]


def properties(template, kind):
    return template["Resources"][named(template, kind)[0]]["Properties"]


def tasks(server, stack):
    """The running ones' providers."""
    ecs, cluster = server.client(), stack.ids()["ClusterEB0386A7"]
    arns = ecs.list_tasks(cluster=cluster)["taskArns"]
    found = ecs.describe_tasks(cluster=cluster, tasks=arns)["tasks"]
    return {it["taskArn"]: it["capacityProviderName"] for it in found if "startedAt" in it}


def test_a_provider_is_changed_and_renamed_under_its_running_tasks(server, stack):
    own = template("capacity-providers")
    first = stack.create(own).ids()["OnDemandC7D073C3"]
    running = tasks(server, stack)
    assert sorted(it == first for it in running.values()) == [False] * 3 + [True] * 2

    def runs_on(name):
        return tasks(server, stack) == {k: name if v == first else v for k, v in running.items()}

    provider = properties(own, "ECS::CapacityProvider")
    provider["AutoScalingGroupProvider"]["ManagedScaling"]["MaximumScalingStepSize"] = 2
    stack.update(own)
    (found,) = server.client().describe_capacity_providers(capacityProviders=[first])[
        "capacityProviders"
    ]
    assert found["autoScalingGroupProvider"]["managedScaling"]["maximumScalingStepSize"] == 2
    provider["Name"] = "steady"
    stack.update(own)
    assert runs_on("steady")

    # As when its construct gets another id.
    moved = json.loads(
        json.dumps(own).replace("OnDemandC7D073C3", "Other").replace("steady", "other")
    )
    broken = copy.deepcopy(moved)
    bad = {
        "Type": "AWS::EC2::VPC",
        "Properties": {"CidrBlock": "x"},
        "DependsOn": "ServiceD69D759B",
    }
    broken["Resources"]["Bad"] = bad
    stack.update(broken, ends="UPDATE_ROLLBACK_COMPLETE")
    assert (stack.ids()["OnDemandC7D073C3"], "Other" in stack.ids()) == ("steady", False)
    assert runs_on("steady")
    stack.update(moved)
    assert runs_on("other")


def inline_providers(cluster):
    own = template("capacity-providers")
    (association,) = named(own, "ECS::ClusterCapacityProviderAssociations")
    settings = own["Resources"].pop(association)["Properties"]
    del settings["Cluster"]
    own["Resources"]["ClusterEB0386A7"]["Properties"] = settings | {"ClusterName": "literal"}
    for name in named(own, "EC2::LaunchTemplate"):
        launch = own["Resources"][name]
        del launch["DependsOn"]
        launch["Properties"]["LaunchTemplateData"]["UserData"]["Fn::Base64"]["Fn::Join"][1][1] = (
            cluster
        )
    return own


def test_a_cluster_that_lists_its_providers_comes_and_goes(server, stack):
    with pytest.raises(stack.api.exceptions.ClientError) as caught:
        stack.begin(inline_providers(ref("ClusterEB0386A7")))
    path = "ClusterEB0386A7 -> OnDemandC7D073C3 -> OnDemandGroupASG2A51BAF5 -> "
    assert f"{path}OnDemandGroupLaunchTemplate20C281AE -> ClusterEB0386A7." in str(caught.value)
    assert "AWS::ECS::ClusterCapacityProviderAssociations" in str(caught.value)
    own = inline_providers("literal")
    stack.create(own)
    properties(own, "ECS::CapacityProvider")["Name"] = "renamed"
    stack.update(own)
    assert list(tasks(server, stack).values()).count("renamed") == 2


def test_a_service_is_complete_when_it_serves_and_a_broken_one_rolls_back(stack):
    own = template("alb-fargate")
    assert stack.create(own).outputs()["WebServiceURL68D0DABC"].endswith(".elb.localhost")
    assert http_get("http://127.0.0.1/") == (200, "ok\n")
    properties(own, "ECS::TaskDefinition")["ContainerDefinitions"][0]["Command"] = ["false"]
    (failure,) = stack.update(own, ends="UPDATE_ROLLBACK_COMPLETE").failures()
    assert "circuit breaker" in failure
    assert "exited with 1" in failure
    assert http_get("http://127.0.0.1/") == (200, "ok\n")


def test_a_rule_runs_its_task_on_the_stacks_host(server, stack):
    own = template("scheduled-ec2")
    ids = stack.create(own).ids()
    # Its minute would be most of this file's time.
    soon = {"Name": ids["TickScheduledEventRule9DC04312"], "EventPattern": '{"source": ["soon"]}'}
    ecs, events = server.client(), server.client("events")
    assert events.describe_rule(Name=soon["Name"])["ScheduleExpression"] == "rate(1 minute)"
    events.put_rule(**soon)
    wait_for(
        lambda: ecs.list_container_instances(cluster=ids["ClusterEB0386A7"])[
            "containerInstanceArns"
        ]
    )
    events.put_events(Entries=[{"Source": "soon", "DetailType": "tick", "Detail": "{}"}])
    logs, group = server.client("logs"), ids[named(own, "Logs::LogGroup")[0]]
    assert (
        "UTC"
        in wait_for(lambda: logs.filter_log_events(logGroupName=group)["events"])[0]["message"]
    )
