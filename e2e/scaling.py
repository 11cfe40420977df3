"""What the tests and the benchmark of groups and capacity providers do."""

import base64
from typing import Any

from harness import Daemon, wait_for

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


def encoded(script: str) -> str:
    return base64.b64encode(script.encode()).decode()


class Scaling:
    """A server's four APIs. A template, its group and its provider share one name."""

    def __init__(self, server: Daemon) -> None:
        self.server = server
        names = ["ecs", "autoscaling", "ec2", "homeport"]
        self.ecs, self.autoscaling, self.ec2, self.homeport = map(server.client, names)

    def template(self, name: str, script: str | None = None, **data: Any) -> dict[str, str]:
        data = {"ImageId": "ami-1", "InstanceType": "t3.micro"} | data
        data |= {"UserData": encoded(script)} if script else {}
        self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        return {"LaunchTemplateName": name, "Version": "$Latest"}

    def create_group(self, name: str, **settings: Any) -> None:
        sources = {"LaunchTemplate", "LaunchConfigurationName", "MixedInstancesPolicy"}
        if not sources & settings.keys():
            settings["LaunchTemplate"] = self.template(name)
        settings = {"MinSize": 0, "MaxSize": 8} | settings
        self.autoscaling.create_auto_scaling_group(AutoScalingGroupName=name, **settings)

    def create_provider(self, name: str, **settings: Any) -> Any:
        arn = self.group(name)["AutoScalingGroupARN"]
        usual = {"autoScalingGroupArn": arn, "managedScaling": {"status": "ENABLED"}}
        reply = self.ecs.create_capacity_provider(
            name=name, autoScalingGroupProvider=usual | settings
        )
        return reply["capacityProvider"]

    def create_cluster(self, name: str, *strategy: dict[str, Any]) -> None:
        self.ecs.create_cluster(clusterName=name)
        self.ecs.put_cluster_capacity_providers(
            cluster=name,
            capacityProviders=[share["capacityProvider"] for share in strategy],
            defaultCapacityProviderStrategy=list(strategy),
        )

    def group(self, name: str) -> Any:
        reply = self.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])
        return next(iter(reply["AutoScalingGroups"]), None)

    def states(self, name: str) -> dict[str, str]:
        return {i["InstanceId"]: i["LifecycleState"] for i in self.group(name)["Instances"]}

    def in_service(self, name: str, count: int, seconds: float = 60) -> list[str]:
        """Waits until the group has exactly so many instances, all in service."""

        def check() -> list[list[str]] | None:
            states = self.states(name)
            return [list(states)] if list(states.values()) == ["InService"] * count else None

        return wait_for(check, seconds)[0]

    def activities(self, name: str, status: str | None = None) -> list[Any]:
        """Oldest first."""
        found = self.autoscaling.describe_scaling_activities(AutoScalingGroupName=name)
        return [a for a in reversed(found["Activities"]) if status in (None, a["StatusCode"])]

    def instances(self, *ids: str, **settings: Any) -> list[Any]:
        reply = self.ec2.describe_instances(InstanceIds=list(ids), **settings)
        return [each for reservation in reply["Reservations"] for each in reservation["Instances"]]

    def hosts(self, cluster: str = "default") -> dict[str, Any]:
        """By instance id."""
        arns = self.ecs.list_container_instances(cluster=cluster)["containerInstanceArns"]
        if not arns:
            return {}
        reply = self.ecs.describe_container_instances(cluster=cluster, containerInstances=arns)
        return {host["ec2InstanceId"]: host for host in reply["containerInstances"]}


def share(provider: str, weight: int = 1, base: int = 0) -> dict[str, Any]:
    return {"capacityProvider": provider, "weight": weight, "base": base}


def attributes(host: Any) -> dict[str, str | None]:
    return {each["name"]: each.get("value") for each in host["attributes"]}
