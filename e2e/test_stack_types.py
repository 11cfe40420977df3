"""Each resource type is created, changed, rolled back and deleted."""

import json
import subprocess

import pytest

from harness import ROOT
from inventory import inventory
from stacks import Stack

TEMPLATE = (ROOT / "e2e/fixtures/every-type.yaml").read_text()


@pytest.fixture
def server(daemon):
    return daemon("server").start()


@pytest.fixture
def values(server, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own"
    extra = ["-addext", "subjectAltName=DNS:own", "-keyout", "key", "-out", "certificate"]
    subprocess.run([*command.split(), *extra], cwd=tmp_path, check=True, capture_output=True)
    own = server.client("acm").import_certificate(
        Certificate=(tmp_path / "certificate").read_bytes(),
        PrivateKey=(tmp_path / "key").read_bytes(),
    )
    return {"Certificate": own["CertificateArn"]}


def settings(server, ids):
    """What Round changes, as each service tells it."""
    names = [
        "ec2",
        "iam",
        "ecs",
        "elbv2",
        "events",
        "lambda",
        "autoscaling",
        "application-autoscaling",
    ]
    ec2, iam, ecs, elb, events, functions, groups, scaling = map(server.client, names)
    (firewall,) = ec2.describe_security_groups(GroupIds=[ids["Firewall"]])["SecurityGroups"]
    (inner,) = ec2.describe_security_groups(GroupIds=[ids["Inner"]])["SecurityGroups"]
    (service,) = ecs.describe_services(cluster=ids["Cluster"], services=[ids["Service"]])[
        "services"
    ]
    (cluster,) = ecs.describe_clusters(clusters=[ids["Cluster"]], include=["SETTINGS"])["clusters"]
    (group,) = groups.describe_auto_scaling_groups()["AutoScalingGroups"]
    (balancer,) = elb.describe_load_balancers()["LoadBalancers"]
    attributes = elb.describe_load_balancer_attributes(LoadBalancerArn=ids["Balancer"])
    rule = elb.describe_rules(RuleArns=[ids["ListenerRule"]])["Rules"][0]
    function = functions.get_function(FunctionName=ids["Function"])
    (routes,) = ec2.describe_route_tables(RouteTableIds=[ids["Routes"]])["RouteTables"]
    (provider,) = ecs.describe_capacity_providers(capacityProviders=[ids["Provider"]])[
        "capacityProviders"
    ]
    logs = server.client("logs").describe_log_groups()["logGroups"]
    schedule = server.client("scheduler").get_schedule(
        Name=ids["Schedule"], GroupName=ids["Schedules"]
    )
    return {
        "tags": {it["Key"] for it in ec2.describe_vpcs(VpcIds=[ids["Vpc"]])["Vpcs"][0]["Tags"]},
        "endpoint": server.client("ec2").describe_vpc_endpoints()["VpcEndpoints"][0][
            "RouteTableIds"
        ]
        == [ids["Routes"]],
        "route": ("NatGatewayId" in routes["Routes"][-1], len(routes["Associations"])),
        "ingress": sorted(it["FromPort"] for it in firewall["IpPermissions"]),
        "egress": [it["IpRanges"][0]["CidrIp"] for it in firewall["IpPermissionsEgress"]],
        "own egress": [it.get("FromPort") for it in inner["IpPermissionsEgress"]],
        "policies": iam.list_role_policies(RoleName=ids["Role"])["PolicyNames"],
        "attached": len(iam.list_attached_role_policies(RoleName=ids["Role"])["AttachedPolicies"]),
        "retention": [it.get("retentionInDays") for it in logs if it["logGroupName"][1] in "ko"],
        "value": server.client("ssm").get_parameter(Name=ids["Parameter"])["Parameter"]["Value"],
        "group": (group["MaxSize"], {it["Key"] for it in group["Tags"]}),
        "warm-up": provider["autoScalingGroupProvider"]["managedScaling"]["instanceWarmupPeriod"],
        "cluster": (sorted(cluster["capacityProviders"]), cluster["settings"][0]["value"]),
        "service": (
            service["taskDefinition"] == ids["Definition"],
            service["deploymentConfiguration"]["maximumPercent"],
            len(service["serviceRegistries"]),
        ),
        "subnets": {it["SubnetId"] for it in balancer["AvailabilityZones"]} == {ids["A"], ids["B"]},
        "idle": next(it["Value"] for it in attributes["Attributes"] if "idle" in it["Key"]),
        "health": elb.describe_target_groups()["TargetGroups"][0]["HealthCheckPath"],
        "rule": (rule["Priority"], rule["Conditions"][0]["Values"]),
        "actions": [
            it["ScheduledActionName"]
            for it in scaling.describe_scheduled_actions(ServiceNamespace="ecs")["ScheduledActions"]
        ],
        "threshold": server.client("cloudwatch").describe_alarms()["MetricAlarms"][0]["Threshold"],
        "function": (
            function["Code"]["ImageUri"],
            function["Configuration"].get("Environment", {}).get("Variables", {}),
        ),
        "events": (
            events.describe_rule(Name=ids["Rule"])["State"],
            [it["Id"] for it in events.list_targets_by_rule(Rule=ids["Rule"])["Targets"]],
        ),
        "schedule": schedule["ScheduleExpression"][:6],
    }


ROUNDS = {
    "tags": ({"round1", "team"}, {"round2"}),
    "route": ((False, 1), (True, 0)),
    "ingress": ([1, 80], [2, 80]),
    "egress": (["0.0.0.0/0"], ["10.0.0.0/8"]),
    "own egress": ([1], [2]),
    "policies": (["apart", "inline1", "shared1"], ["apart", "inline2", "shared2"]),
    "attached": (2, 1),
    "retention": ([1, 7], [3, None]),
    "value": ("1 app", "2 app"),
    "group": ((1, {"round1", "team"}), (2, {"round2"})),
    "endpoint": (True, False),
    "warm-up": (80, 300),
    "cluster": ((["FARGATE", "pool1"], "enabled"), (["FARGATE_SPOT", "pool2"], "disabled")),
    "service": ((True, 150, 1), (True, 200, 0)),
    "subnets": (True, True),
    "idle": ("30", "60"),
    "health": ("/health", "/"),
    "rule": (("1", ["/1"]), ("2", ["/2"])),
    "actions": (["night1"], ["night2"]),
    "threshold": (1, 2),
    "function": (("glue:1", {"A": "1"}), ("glue:2", {})),
    "events": (("DISABLED", ["function1", "hook"]), ("ENABLED", ["function2", "hook"])),
    "schedule": ("cron(1", "cron(2"),
}
FIRST, SECOND = ({key: both[at] for key, both in ROUNDS.items()} for at in (0, 1))
TAGS = [{"Key": "team", "Value": "a"}]


def test_every_type_is_created_changed_rolled_back_and_deleted(server, values):
    before, stack = inventory(server), Stack(server, "every")
    first = stack.create(TEMPLATE, values, Tags=TAGS).ids()
    assert settings(server, first) == FIRST
    own = server.client().describe_task_definition(taskDefinition="own")["taskDefinition"]
    assert {it["value"] for it in own["containerDefinitions"][0]["environment"]} == {
        "01234",
        "true",
    }
    pattern = server.client("events").describe_rule(Name=first["Rule"])["EventPattern"]
    assert json.loads(pattern)["detail"] == {"size": [{"numeric": [">", 5]}]}

    broken = values | {"Round": 2, "Broken": "yes"}
    stack.update(TEMPLATE, broken, "UPDATE_ROLLBACK_COMPLETE", Tags=[])
    assert [it.split(":")[0] for it in stack.failures()] == ["Last"]
    assert stack.ids() | {"Association": ""} == first | {"Association": ""}
    assert settings(server, first) == FIRST

    second = stack.update(TEMPLATE, values | {"Round": 2}, Tags=[]).ids()
    assert settings(server, second) == SECOND
    renewed = {name for name in first if first[name] != second[name]} - {"Association", "Policy"}
    assert renewed == {"B", "Configuration", "Definition", "Egress", "Provider"}
    assert len(stack.delete().failures()) == 1
    assert inventory(server) == before
    assert server.client("logs").describe_log_groups()["logGroups"] == []


def test_a_creation_that_fails_at_its_end_leaves_nothing(server, values):
    before = inventory(server)
    Stack(server, "every").create(TEMPLATE, values | {"Broken": "yes"}, "ROLLBACK_COMPLETE")
    assert inventory(server) == before


def test_the_template_has_every_type_in_the_manual():
    manual = (ROOT / "docs/cloudformation.md").read_text().split("## Resource types")[1]
    rows = [it.split("|")[1:3] for it in manual.split("\n## ")[0].splitlines() if "| `" in it[:3]]
    types = [f"{a.strip(' `')}::{it.strip()}" for a, b in rows for it in b.split(",")]
    assert len(types) > 50
    assert [it for it in types if f"Type: {it}" not in TEMPLATE] == []
