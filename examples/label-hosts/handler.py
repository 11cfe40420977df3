"""Gives each new host a LifeCycle attribute, Spot or On-Demand, for placement constraints."""

from typing import Any

import boto3

ec2, ecs = boto3.client("ec2"), boto3.client("ecs")


def handler(event: dict[str, Any], _context: object) -> None:
    host = event["detail"]["responseElements"]["containerInstance"]
    # A filter, unlike InstanceIds, takes a machine that no group launched.
    wanted = [{"Name": "instance-id", "Values": [host["ec2InstanceId"]]}]
    reservations = ec2.describe_instances(Filters=wanted)["Reservations"]
    machines = [machine for each in reservations for machine in each["Instances"]]
    is_spot = any(machine.get("InstanceLifecycle") == "spot" for machine in machines)
    arn = host["containerInstanceArn"]
    attribute = {"name": "LifeCycle", "value": "Spot" if is_spot else "On-Demand", "targetId": arn}
    ecs.put_attributes(cluster=arn.split("/")[1], attributes=[attribute])
    print(f"{host['ec2InstanceId']} is {attribute['value']}")
