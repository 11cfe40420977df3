"""What the Auto Scaling, EC2 and capacity provider calls keep, show and refuse."""

import json
import os
import subprocess

import pytest

from scaling import SPOT, Scaling, encoded, share
from steps import describe, invalid, refused, register, run


@pytest.fixture
def aws(daemon):
    return Scaling(daemon("server").start())


def test_a_template_keeps_each_version_as_it_was_given(aws):
    data = {
        "ImageId": "ami-1",
        "InstanceType": "m5.large",
        "UserData": encoded("#!/bin/sh"),
        "EbsOptimized": False,
        "SecurityGroupIds": ["sg-1", "sg-2"],
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 30}}],
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": [{"Key": "a&b", "Value": '<x> "y" é'}]}
        ],
    } | SPOT
    named = {"LaunchTemplateName": "web"}
    create = named | {"LaunchTemplateData": data, "ClientToken": "once"}
    first, again = (aws.ec2.create_launch_template(**create)["LaunchTemplate"] for _ in range(2))
    assert first == again
    with refused("InvalidLaunchTemplateName.AlreadyExistsException"):
        aws.template("web")
    aws.ec2.create_launch_template_version(
        **named, SourceVersion="1", LaunchTemplateData={"ImageId": "ami-2"}
    )

    def version(which):
        found = aws.ec2.describe_launch_template_versions(**named, Versions=[which])
        return found["LaunchTemplateVersions"][0]["LaunchTemplateData"]

    assert (version("$Default"), version("$Latest")) == (data, data | {"ImageId": "ami-2"})
    aws.ec2.modify_launch_template(**named, DefaultVersion="2")
    assert version("$Default")["ImageId"] == "ami-2"
    deleted = aws.ec2.delete_launch_template_versions(**named, Versions=["1", "2"])
    outcomes = [f"{how}uccessfullyDeletedLaunchTemplateVersions" for how in ["S", "Uns"]]
    assert [deleted[each][0]["VersionNumber"] for each in outcomes] == [1, 2]

    aws.ec2.create_tags(Resources=[first["LaunchTemplateId"]], Tags=[{"Key": "k", "Value": "v"}])
    tagged = {"Filters": [{"Name": "tag:k", "Values": ["v*"]}]}
    assert len(aws.ec2.describe_launch_templates(**tagged)["LaunchTemplates"]) == 1
    aws.ec2.delete_tags(Resources=[first["LaunchTemplateId"]], Tags=[{"Key": "k"}])
    assert aws.ec2.describe_tags()["Tags"] == []
    aws.ec2.delete_launch_template(**named)
    with refused("InvalidLaunchTemplateName.NotFoundException", "web"):
        version("2")


def test_a_group_switches_from_a_configuration_to_a_template_and_survives_a_restart(aws):
    old, named = {"LaunchConfigurationName": "old"}, {"AutoScalingGroupName": "pool"}
    aws.autoscaling.create_launch_configuration(
        **old, ImageId="ami-1", InstanceType="t3.small", SpotPrice="0.01", UserData="#!/bin/sh"
    )
    (shown,) = aws.autoscaling.describe_launch_configurations()["LaunchConfigurations"]
    assert (shown["SpotPrice"], shown["UserData"]) == ("0.01", encoded("#!/bin/sh"))
    aws.create_group("pool", **old, AvailabilityZones=["us-east-1b"], DefaultCooldown=7)
    with refused("ResourceInUse", "pool"):
        aws.autoscaling.delete_launch_configuration(**old)

    aws.autoscaling.update_auto_scaling_group(**named, LaunchTemplate=aws.template("new"))
    aws.autoscaling.delete_launch_configuration(**old)
    tag = {"ResourceId": "pool", "ResourceType": "auto-scaling-group", "Key": "k"}
    tag |= {"Value": "", "PropagateAtLaunch": True}
    aws.autoscaling.create_or_update_tags(Tags=[tag])
    group = aws.group("pool")
    assert "LaunchConfigurationName" not in group
    assert group["LaunchTemplate"]["LaunchTemplateName"] == "new"
    assert (group["AvailabilityZones"], group["DefaultCooldown"]) == (["us-east-1b"], 7)
    assert group["Tags"] == aws.autoscaling.describe_tags()["Tags"] == [tag]

    aws.server.stop()
    aws.server.start()
    assert aws.group("pool") == group
    refresh = aws.autoscaling.start_instance_refresh(**named)["InstanceRefreshId"]
    (shown,) = aws.autoscaling.describe_instance_refreshes(**named)["InstanceRefreshes"]
    assert shown["InstanceRefreshId"] == refresh


def test_the_cli_reads_zones_and_sizes(aws):
    def cli(*arguments):
        env = os.environ | aws.server.variables()
        return json.loads(subprocess.check_output(["aws", "ec2", *arguments], env=env))

    zones = cli("describe-availability-zones", "--query=AvailabilityZones[].ZoneName")
    assert zones == ["us-east-1a", "us-east-1b", "us-east-1c"]
    query = "--query=InstanceTypes[].[VCpuInfo.DefaultVCpus,MemoryInfo.SizeInMiB]"
    assert cli("describe-instance-types", "--instance-types=c5.xlarge", query) == [[4, 8192]]


def test_what_a_group_cannot_do_is_refused_by_name(aws):
    template = aws.template("good")
    for settings, word in [
        ({"MinSize": 9}, "min bound"),
        ({"DesiredCapacity": 9}, "Desired capacity:9"),
        ({"AvailabilityZones": ["mars-1a"]}, "mars-1a"),
        ({"LaunchTemplate": {"LaunchTemplateName": "absent"}}, "absent"),
        ({"LaunchTemplate": template | {"Version": "5"}}, "version 5"),
        ({"LaunchTemplate": aws.template("odd", InstanceType="z9.odd")}, "z9.odd"),
        ({"LaunchConfigurationName": "too"}, "only one"),
        ({"HealthCheckType": "ELB"}, "HealthCheckType"),
        ({"DeletionProtection": "prevent-all-deletion"}, "DeletionProtection"),
        (
            {"AvailabilityZoneDistribution": {"CapacityDistributionStrategy": "balanced-only"}},
            "CapacityDistributionStrategy",
        ),
        ({"LifecycleHookSpecificationList": [{"LifecycleHookName": "a"}]}, "LifecycleHook"),
    ]:
        with refused("ValidationError", word):
            aws.create_group("pool", **{"LaunchTemplate": template} | settings)
    assert aws.group("pool") is None
    with refused("InvalidUserData.Malformed", "16384"):
        aws.template("long", "x" * 16385)
    with refused("InvalidParameterValue", "HttpPutResponseHopLimit"):
        aws.template("far", MetadataOptions={"HttpPutResponseHopLimit": 65})
    with refused("InvalidInstanceID.NotFound"):
        aws.homeport.interrupt_instances(instanceIds=["i-0123456789abcdef0"])
    with refused("InvalidParameterValue", "colour"):
        aws.instances(Filters=[{"Name": "colour", "Values": ["red"]}])


def test_a_provider_is_never_silently_overridden_and_names_what_holds_it(aws):
    aws.create_group("pool", NewInstancesProtectedFromScaleIn=True)
    unscaled = {"managedScaling": {"status": "DISABLED"}}
    with refused("ClientException", "managed scaling must be enabled"):
        aws.create_provider("pool", managedTerminationProtection="ENABLED", **unscaled)
    provider = aws.create_provider("pool", managedTerminationProtection="ENABLED")
    with refused("ClientException", "managed scaling must be enabled"):
        aws.ecs.update_capacity_provider(name="pool", autoScalingGroupProvider=unscaled)
    with refused("ClientException", "already being used by another capacity provider"):
        aws.ecs.create_capacity_provider(
            name="second", autoScalingGroupProvider=provider["autoScalingGroupProvider"]
        )
    lower = {"managedScaling": {"targetCapacity": 80}}
    aws.ecs.update_capacity_provider(name="pool", autoScalingGroupProvider=lower)
    (shown,) = aws.ecs.describe_capacity_providers(capacityProviders=["pool"])["capacityProviders"]
    assert shown["autoScalingGroupProvider"]["managedScaling"]["targetCapacity"] == 80

    aws.ecs.create_cluster()
    definition = register(aws.ecs, "job")
    with invalid("not associated with the cluster"):
        run(aws.ecs, definition, capacityProviderStrategy=[share("pool")])
    aws.create_cluster("default", share("pool"))
    with invalid("both a launch type and capacity provider strategy"):
        run(aws.ecs, definition, capacityProviderStrategy=[share("pool")], launchType="EC2")
    task = run(aws.ecs, definition)
    with refused("ResourceInUseException", "default"):
        aws.ecs.delete_capacity_provider(capacityProvider="pool")
    none = {"cluster": "default", "capacityProviders": [], "defaultCapacityProviderStrategy": []}
    with refused("ResourceInUseException", "family:job"):
        aws.ecs.put_cluster_capacity_providers(**none)
    with refused("ClusterContainsTasksException", task.split("/")[-1]):
        aws.ecs.delete_cluster(cluster="default")

    aws.ecs.stop_task(task=task)
    assert describe(aws.ecs, task)["lastStatus"] == "STOPPED"
    aws.ecs.put_cluster_capacity_providers(**none)
    aws.ecs.delete_capacity_provider(capacityProvider="pool")
    assert aws.ecs.describe_capacity_providers()["capacityProviders"] == []
