#!/usr/bin/env python3
"""An instance driver that makes each machine an EC2 instance, through the AWS CLI.

The CLI takes its profile, region and endpoint from the server's environment. The template's image
needs cloud-init, systemd, Docker and /usr/local/bin/homeport.
"""

import base64
import json
import os
import shlex
import subprocess
import sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import Any

# Installations that share an account must each have a tag of their own.
TAG = os.environ.get("DRIVER_TAG", "homeport:instance-id")
LIVING = "Name=instance-state-name,Values=pending,running"
UNDELETED = f"{LIVING},stopping,stopped"
PASSED_ON = {"BlockDeviceMappings", "IamInstanceProfile", "KeyName", "SecurityGroupIds"}
IN_THE_ORDER = {"ImageId", "InstanceMarketOptions", "InstanceType", "TagSpecifications", "UserData"}
# The user data has the agent's join token, and this keeps it from containers on the bridge.
METADATA = {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}
UNIT = """[Unit]
After=docker.service
[Service]
ExecStart=/usr/local/bin/homeport agent{}
Restart=always
[Install]
WantedBy=multi-user.target
"""


def ec2(*arguments: str) -> Any:
    done = subprocess.run(
        ["aws", "ec2", *arguments, "--output=json"], stdout=subprocess.PIPE, check=False
    )
    if done.returncode:
        sys.exit(f"aws ec2 {arguments[0]} failed")
    return json.loads(done.stdout or "null")


def find(*filters: str) -> list[Any]:
    found = ec2("describe-instances", "--filters", *filters)["Reservations"]
    return [instance for reservation in found for instance in reservation["Instances"]]


def user_data(order: Any) -> str:
    """The template's script, and then one that starts the agent."""
    lines = "".join(f"{name}={value}\n" for name, value in order["agentConfig"].items())
    is_plain = order["agentConfig"]["ECS_BACKEND_HOST"].startswith("http:")
    unit = UNIT.format(" --insecure-http" if is_plain else "")
    join = f"""#!/bin/sh
set -e
touch /etc/ecs/ecs.config
chmod 600 /etc/ecs/ecs.config
printf '\\n%s' {shlex.quote(lines)} >> /etc/ecs/ecs.config
printf %s {shlex.quote(unit)} > /etc/systemd/system/homeport.service
systemctl enable --now --no-block homeport
"""
    theirs = base64.b64decode(order["userData"] or "").decode()
    message = MIMEMultipart()
    for script in filter(None, ["#!/bin/sh\nmkdir -p /etc/ecs\n", theirs, join]):
        kind = "cloud-config" if script.startswith("#cloud-config") else "x-shellscript"
        message.attach(MIMEText(script, kind))
    # Or a repeated launch would differ from the first, and EC2 would refuse its client token.
    message.set_boundary(order["instanceId"])
    return message.as_string()


def launch(order: Any) -> Any:
    key, settings = order["instanceId"], order["settings"]
    if others := settings.keys() - PASSED_ON - IN_THE_ORDER - {"MetadataOptions"}:
        sys.exit(f"this driver takes launch templates, without {', '.join(sorted(others))}")
    request = {name: settings[name] for name in sorted(PASSED_ON) if name in settings}
    tags = [{"Key": name, "Value": value} for name, value in (order["tags"] | {TAG: key}).items()]
    request |= {
        "ClientToken": key,
        "ImageId": order["imageId"],
        "InstanceType": order["instanceType"],
        "MetadataOptions": METADATA | settings.get("MetadataOptions", {}),
        "Placement": {"AvailabilityZone": order["availabilityZone"]},
        "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
    }
    if order["lifecycle"] == "spot":
        request["InstanceMarketOptions"] = {"MarketType": "spot"}
    if order["subnetIds"]:
        in_zone = f"Name=availability-zone,Values={order['availabilityZone']}"
        found = ec2("describe-subnets", "--subnet-ids", *order["subnetIds"], "--filters", in_zone)
        if not found["Subnets"]:
            sys.exit(f"none of the group's subnets is in {order['availabilityZone']}")
        request["SubnetId"] = found["Subnets"][0]["SubnetId"]

    instances = find(f"Name=tag:{TAG},Values={key}", LIVING)
    if not instances:
        # It has a token in it, and anyone can read a process's arguments.
        with os.fdopen(os.memfd_create("user-data"), "w") as script:
            script.write(user_data(order))
            script.flush()
            path = f"file:///proc/{os.getpid()}/fd/{script.fileno()}"
            given = ["--count=1", f"--user-data={path}", f"--cli-input-json={json.dumps(request)}"]
            instances = ec2("run-instances", *given)["Instances"]
    return {"address": instances[0].get("PrivateIpAddress")}


def terminate(request: Any) -> Any:
    if instances := find(f"Name=tag:{TAG},Values={request['instanceId']}", UNDELETED):
        ids = [instance["InstanceId"] for instance in instances]
        ec2("terminate-instances", "--instance-ids", *ids)
        ec2("wait", "instance-terminated", "--instance-ids", *ids)
    return {}


def list_machines(_: Any) -> Any:
    instances = find(f"Name=tag-key,Values={TAG}", LIVING)
    tags = [tag for instance in instances for tag in instance["Tags"] if tag["Key"] == TAG]
    return {"instances": [{"instanceId": tag["Value"]} for tag in tags]}


if __name__ == "__main__":
    verb = {"launch": launch, "terminate": terminate, "list": list_machines}[sys.argv[1]]
    json.dump(verb(json.load(sys.stdin)), sys.stdout)
