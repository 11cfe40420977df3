"""Groups of real instances, each with its own Docker and agent, inside a test host."""

import collections
import contextlib
import glob
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import http_get, wait_for
from scaling import SPOT, Scaling, attributes, share
from steps import WEB, container, describe, host_port, reaches, register, run, serving

PROTECTED = {"managedTerminationProtection": "ENABLED"}
LIFECYCLE_SCRIPT = """#!/bin/bash
echo ECS_CLUSTER=mixed >> /etc/ecs/ecs.config
if [[ $(curl -s http://169.254.169.254/latest/meta-data/instance-life-cycle) == spot ]]; then
  echo 'ECS_INSTANCE_ATTRIBUTES={"LifeCycle":"Spot"}' >> /etc/ecs/ecs.config
else
  echo 'ECS_INSTANCE_ATTRIBUTES={"LifeCycle":"On-Demand"}' >> /etc/ecs/ecs.config
fi
"""


@pytest.fixture
def start(host, daemon):
    """Starts a server. Its instances would outlive it, so their groups are deleted at the end."""
    started = []

    def start(*flags):
        server = daemon("server", "--instance-driver=local", *flags).start()
        started.append(Scaling(server))
        return started[-1]

    yield start
    for aws in started:
        aws.server.stop(signal.SIGKILL)
        aws.server.start()
        for group in aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]:
            name = group["AutoScalingGroupName"]
            aws.autoscaling.delete_auto_scaling_group(AutoScalingGroupName=name, ForceDelete=True)
        wait_for(lambda aws=aws: not homes(aws))


def homes(aws):
    return sorted(aws.server.data.glob("server/instances/i-*"))


def init_pid(aws, instance):
    return int((aws.server.data / "server/instances" / instance / "pid").read_text().split()[0])


def namespaces_in_use():
    """Of every process."""
    found = set()
    for link in glob.glob("/proc/[0-9]*/ns/*"):
        with contextlib.suppress(OSError):
            found.add(os.readlink(link))
    return found


def output(*command):
    return subprocess.check_output(command, text=True)


def page(aws, task):
    hosts = aws.hosts(task["clusterArn"]).items()
    (instance,) = [i for i, h in hosts if h["containerInstanceArn"] == task["containerInstanceArn"]]
    address = aws.instances(instance)[0]["PrivateIpAddress"]
    return wait_for(lambda: http_get(f"http://{address}:{host_port(task)}/"))[1].strip()


def web(ecs, **settings):
    ports = [{"containerPort": 80}]
    return register(ecs, "web", container(WEB.format(80), portMappings=ports, **settings))


def test_two_providers_grow_from_zero_share_a_service_and_shrink_again(start):
    aws = start("--scale-in-delay=2s")
    for name, data in [("steady", {}), ("spare", SPOT)]:
        template = aws.template(name, **data)
        aws.create_group(name, LaunchTemplate=template, NewInstancesProtectedFromScaleIn=True)
        aws.create_provider(name, **PROTECTED)
    aws.create_cluster("default", share("steady", weight=1, base=1), share("spare", weight=3))
    definition = web(aws.ecs, memory=300)
    aws.ecs.create_service(
        serviceName="web",
        taskDefinition=definition,
        desiredCount=9,
        availabilityZoneRebalancing="DISABLED",
    )

    tasks = serving(aws.ecs, "web", 9)
    providers = collections.Counter(task["capacityProviderName"] for task in tasks)
    assert providers == {"steady": 3, "spare": 6}
    assert all(task["containers"][0]["runtimeId"].startswith(page(aws, task)) for task in tasks)
    launched = aws.in_service("steady", 1) + aws.in_service("spare", 2)
    assert all(each["ProtectedFromScaleIn"] for each in aws.group("spare")["Instances"])

    aws.ecs.update_service(service="web", desiredCount=0)
    for name in ["steady", "spare"]:
        aws.in_service(name, 0)
        assert aws.group(name)["DesiredCapacity"] == 0
    assert {each["InstanceId"] for each in aws.instances()} == set(launched)
    for task in tasks:
        stopped = describe(aws.ecs, task["taskArn"])
        assert stopped["stopCode"] == "ServiceSchedulerInitiated"
        assert stopped["containers"][0]["exitCode"] == 0
    assert (aws.hosts(), homes(aws)) == ({}, [])


def test_a_mixed_group_keeps_its_on_demand_service_through_every_interruption(start):
    aws = start()
    aws.ecs.create_cluster(clusterName="mixed")
    policy = {
        "LaunchTemplate": {"LaunchTemplateSpecification": aws.template("mixed", LIFECYCLE_SCRIPT)},
        "InstancesDistribution": {
            "OnDemandBaseCapacity": 4,
            "OnDemandPercentageAboveBaseCapacity": 25,
        },
    }
    aws.create_group("mixed", MixedInstancesPolicy=policy, DesiredCapacity=8)
    aws.in_service("mixed", 8, seconds=120)
    lifecycles = {each["InstanceId"]: each.get("InstanceLifecycle") for each in aws.instances()}
    assert collections.Counter(lifecycles.values()) == {None: 5, "spot": 3}
    for instance, host in aws.hosts("mixed").items():
        said = [attributes(host)[name] for name in ["LifeCycle", "homeport.lifecycle"]]
        assert said == (["Spot", "spot"] if lifecycles[instance] else ["On-Demand", "on-demand"])

    def create(name, lifecycle):
        aws.ecs.create_service(
            cluster="mixed",
            serviceName=name,
            taskDefinition=register(aws.ecs, name),
            desiredCount=3,
            availabilityZoneRebalancing="DISABLED",
            placementConstraints=[
                {"type": "memberOf", "expression": f"attribute:LifeCycle == {lifecycle}"}
            ],
        )
        return {task["taskArn"] for task in serving(aws.ecs, name, 3, cluster="mixed")}

    steady, doomed = create("steady", "On-Demand"), create("cheap", "Spot")
    spot = [instance for instance, lifecycle in lifecycles.items() if lifecycle]
    aws.homeport.interrupt_instances(instanceIds=spot)
    wait_for(lambda: not aws.states("mixed").keys() & spot, 120)
    aws.in_service("mixed", 8)

    assert {t["taskArn"] for t in serving(aws.ecs, "steady", 3, cluster="mixed")} == steady
    first_start = min(t["startedAt"] for t in serving(aws.ecs, "cheap", 3, cluster="mixed"))
    assert all(describe(aws.ecs, task)["stoppingAt"] > first_start for task in doomed)
    codes = {each["StateReason"]["Code"] for each in aws.instances(*spot)}
    assert codes == {"Server.SpotInstanceTermination"}


def test_distinct_instances_get_a_second_host_and_the_cascade_leaves_nothing(start):
    def leftovers():
        return output("ip", "-brief", "link"), output("iptables", "--list-rules")

    before, aws = leftovers(), start()
    aws.create_group("pool", MinSize=1, NewInstancesProtectedFromScaleIn=True)
    aws.create_provider("pool", **PROTECTED)
    aws.create_cluster("default", share("pool"))
    aws.in_service("pool", 1)
    aws.ecs.create_service(
        serviceName="web",
        taskDefinition=web(aws.ecs),
        desiredCount=2,
        placementConstraints=[{"type": "distinctInstance"}],
    )
    tasks = serving(aws.ecs, "web", 2)
    instances = aws.in_service("pool", 2)
    assert len({task["containerInstanceArn"] for task in tasks}) == 2

    first, second = (init_pid(aws, instance) for instance in instances)
    kinds = ["net", "mnt", "pid"]
    # Held, since a namespace's number is used again once it has gone.
    held = [os.open(f"/proc/{p}/ns/{kind}", os.O_RDONLY) for p in (first, second) for kind in kinds]
    own = {os.readlink(f"/proc/self/fd/{each}") for each in held}
    assert len(own) == 6

    plan = aws.homeport.destroy_cluster(cluster="default", dryRun=True)["resources"]
    assert set(instances) < {each["id"] for each in plan}
    assert serving(aws.ecs, "web", 2) == tasks
    assert aws.homeport.destroy_cluster(cluster="default")["resources"] == plan
    wait_for(lambda: aws.ecs.list_clusters()["clusterArns"] == [])

    assert (aws.group("pool"), aws.instances(), homes(aws)) == (None, [], [])
    assert aws.ecs.describe_capacity_providers()["capacityProviders"] == []
    wait_for(lambda: not own & namespaces_in_use())
    for each in held:
        os.close(each)
    assert leftovers() == before
    cgroups = [f"/sys/fs/cgroup/{v1}homeport-{each}" for each in instances for v1 in ["", "*/"]]
    assert not any(map(glob.glob, cgroups))


def test_metadata_version_2_is_enforced_and_an_instance_reaches_another(start, tmp_path):
    aws = start()
    aws.create_group("first", DesiredCapacity=1)
    aws.in_service("first", 1)
    task = reaches(aws.ecs, run(aws.ecs, web(aws.ecs)), "RUNNING")
    name, address = page(aws, task), aws.instances()[0]["PrivateIpAddress"]
    script = f"""#!/bin/sh
    exec > {tmp_path}/seen
    base=http://169.254.169.254/latest
    curl -so /dev/null -w '%{{http_code}}\\n' $base/meta-data/instance-id
    token=$(curl -s -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $base/api/token)
    curl -s -w '\\n' -H "X-aws-ec2-metadata-token: $token" $base/meta-data/instance-id
    curl -s http://{address}:{host_port(task)}/
    touch /etc/ecs/only-inside
    """
    template = aws.template("second", script, MetadataOptions={"HttpTokens": "required"})
    aws.create_group("second", LaunchTemplate=template, DesiredCapacity=1)
    (instance,) = aws.in_service("second", 1)
    assert (tmp_path / "seen").read_text().split() == ["401", instance, name]
    assert not Path("/etc/ecs/only-inside").exists()
    host = aws.hosts()[instance]
    assert attributes(host)["ecs.instance-type"] == "t3.micro"
    sizes = {each["name"]: each["integerValue"] for each in host["registeredResources"]}
    assert (sizes["CPU"], sizes["MEMORY"]) == (2048, 1024)


def test_a_server_killed_in_a_launch_neither_leaks_nor_doubles_and_a_dead_host_is_replaced(
    start, tmp_path
):
    aws = start()
    script = f"""#!/bin/sh
    echo booted >> {tmp_path}/boots
    until [ -e {tmp_path}/go ]; do sleep 0.05; done
    """
    aws.create_group("pool", LaunchTemplate=aws.template("pool", script), DesiredCapacity=1)
    wait_for((tmp_path / "boots").exists)
    aws.server.stop(signal.SIGKILL)
    aws.server.start()
    (tmp_path / "go").touch()
    (instance,) = aws.in_service("pool", 1)
    assert (tmp_path / "boots").read_text() == "booted\n"
    assert [home.name for home in homes(aws)] == [instance]

    aws.ecs.create_service(serviceName="web", taskDefinition=web(aws.ecs), desiredCount=1)
    (task,) = serving(aws.ecs, "web", 1)
    name = page(aws, task)
    aws.server.stop()
    aws.server.start()
    assert page(aws, task) == name
    wait_for(lambda: aws.hosts()[instance]["agentConnected"])

    os.kill(init_pid(aws, instance), signal.SIGKILL)
    serving(aws.ecs, "web", 1, lambda tasks: tasks[0]["taskArn"] != task["taskArn"])
    assert aws.in_service("pool", 1) != [instance]
    assert any("no longer lists it" in each["Cause"] for each in aws.activities("pool"))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("#!/bin/sh\necho 'no <such> repo' >&2; exit 3", ["exit status: 3", "no <such> repo"]),
        ("#!/bin/sh\necho waiting; sleep 999", ["did not finish within 15 s", "waiting"]),
        ("#!/bin/sh\necho ECS_CLUSTER=typo >> /etc/ecs/ecs.config", ["did not register", "typo"]),
        ("#!/bin/sh\nyes | head -c 20M; sleep 999", ["over 16 MiB"]),
        ("#cloud-config\n", ["starts with #!"]),
    ],
    ids=["fails", "hangs", "never-registers", "floods", "no-script"],
)
def test_a_bad_boot_ends_in_an_activity_with_its_output(start, script, words):
    aws = start("--launch-timeout=" + ("15s" if "did not" in words[0] else "5m"))
    aws.create_group("pool", LaunchTemplate=aws.template("pool", script), DesiredCapacity=1)
    instance = wait_for(lambda: aws.activities("pool", "Failed"))[0]["Description"].split()[-1]
    wait_for(lambda: instance not in aws.states("pool"))
    message = aws.activities("pool", "Failed")[0]["StatusMessage"]
    assert all(each in message for each in words), message
    assert instance not in [home.name for home in homes(aws)]
