"""Automation together with capacity providers, on real instances inside a test host."""

import os
import subprocess

import pytest

import python_image
from harness import ROOT, wait_for
from scaling import SPOT, Scaling, attributes, share
from steps import container, register, serving

EXAMPLE = ROOT / "examples/label-hosts"


@pytest.fixture
def aws(host, daemon):
    made = Scaling(daemon("up", "--instance-driver=local", "--scale-in-delay=2s").start())
    yield made
    for group in made.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]:
        name = group["AutoScalingGroupName"]
        made.autoscaling.delete_auto_scaling_group(AutoScalingGroupName=name, ForceDelete=True)
    wait_for(lambda: not list(made.server.data.glob("server/instances/i-*")))


@pytest.mark.timeout(300)
def test_a_busy_service_grows_its_provider_adds_a_host_and_both_shrink(aws):
    script = "echo ECS_CLUSTER=busy >> /etc/ecs/ecs.config"
    aws.create_group(
        "pool",
        LaunchTemplate=aws.template("pool", f"#!/bin/sh\n{script}"),
        NewInstancesProtectedFromScaleIn=True,
    )
    aws.create_provider("pool", managedTerminationProtection="ENABLED")
    aws.create_cluster("busy", share("pool"))
    # A host has the memory for one.
    definition = register(aws.ecs, "busy", container(cpu=128, memory=600))
    aws.ecs.create_service(
        cluster="busy", serviceName="busy", taskDefinition=definition, desiredCount=1
    )
    serving(aws.ecs, "busy", 1, cluster="busy")

    def homeport(*words):
        return aws.server.output(words[0], "--cluster=busy", *words[1:])

    homeport("autoscale", "busy", "--max=2", "--cpu=50", "--scale-in-after=5s")
    homeport(
        "exec", "busy", "--", "sh", "-c", "timeout 20 sh -c 'while :; do :; done' >/dev/null 2>&1 &"
    )
    serving(aws.ecs, "busy", 2, cluster="busy")
    aws.in_service("pool", 2)
    assert "CPUUtilization" in homeport("autoscale", "busy")
    aws.in_service("pool", 1, seconds=120)
    serving(aws.ecs, "busy", 1, cluster="busy")
    metrics = aws.server.client("cloudwatch").list_metrics(Namespace="AWS/ECS/ManagedScaling")
    assert [it["MetricName"] for it in metrics["Metrics"]] == ["CapacityProviderReservation"]


def test_the_example_labels_each_new_host(aws):
    python_image.make("label-hosts", EXAMPLE / "handler.py")
    env = os.environ | aws.server.variables()
    subprocess.run([EXAMPLE / "install", "label-hosts"], env=env, check=True)
    for name, data in [("steady", {}), ("spare", SPOT)]:
        aws.create_group(name, LaunchTemplate=aws.template(name, **data), MinSize=1)
    (steady,), (spare,) = aws.in_service("steady", 1), aws.in_service("spare", 1)

    def labels():
        hosts = aws.hosts()
        return [attributes(hosts[it]).get("LifeCycle") for it in (steady, spare) if it in hosts]

    wait_for(lambda: labels() == ["On-Demand", "Spot"])
