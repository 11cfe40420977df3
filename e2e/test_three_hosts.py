"""Three hosts that joined over TLS, and real SDKs in their containers."""

import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from harness import wait_for
from identities import ACCOUNT, allow, join_flags, keys, role, trusting
from steps import PREFIX, container, reaches, refused, register, run, runtime_id, task_id
from testhost import Site

SCRIPT = """
import boto3, botocore
ecs = boto3.client("ecs")
print(boto3.client("sts").get_caller_identity()["Arn"])
for cluster in ["default", "other"]:
    try:
        print(len(ecs.list_container_instances(cluster=cluster)["containerInstanceArns"]))
    except botocore.exceptions.ClientError as error:
        print(error.response["Error"]["Code"])
"""
FETCH = 'wget -qO- "http://169.254.170.2$AWS_CONTAINER_CREDENTIALS_RELATIVE_URI" 2>&1 || true'


def with_python(**settings):
    """A busybox container that borrows this machine's Python."""
    paths = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix}
    paths = sorted(path for path in paths if Path(path).exists())
    volumes = [{"name": f"v{n}", "host": {"sourcePath": path}} for n, path in enumerate(paths)]
    mounts = [
        {"sourceVolume": f"v{n}", "containerPath": path, "readOnly": True}
        for n, path in enumerate(paths)
    ]
    environment = [{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}]
    return container(memory=256, mountPoints=mounts, environment=environment, **settings), volumes


def test_three_hosts_join_over_tls_and_a_task_has_exactly_its_roles_rights(site, daemon):
    server = daemon("server", "--task-credentials-life=30s")
    server.env["HOMEPORT_LISTEN"] = f"0.0.0.0:{urlsplit(server.url).port}"
    server.url = server.url.replace("http:", "https:")
    flags, ecs, agents = join_flags(server.start(), "--uses=3"), server.client(), []
    assert flags[1].startswith(f"https://{Site.ADDRESS}:")
    for number, host in enumerate(site.hosts):
        env = {
            "DOCKER_HOST": host.address,
            "HOMEPORT_LINK_LOCAL_METADATA": "true",
            "HOMEPORT_ZONE": f"z{number}",
        }
        agents.append(daemon("agent", *flags, env=env))
        agents[-1].wrapper = host.wrapper
        agents[-1].start()
    wait_for(lambda: all("is connected" in agent.log.read_text() for agent in agents))

    in_default = {"ArnEquals": {"ecs:cluster": f"{PREFIX}:cluster/default"}}
    from_ecs = {
        "ArnLike": {"aws:SourceArn": f"{PREFIX}:*"},
        "StringEquals": {"aws:SourceAccount": ACCOUNT},
    }
    trust = trusting({"Service": "ecs-tasks.amazonaws.com"}, Condition=from_ecs)
    arn = role(server, "app", allow("ecs:List*", Condition=in_default), trust=trust)
    app, volumes = with_python()
    here = {
        "placementConstraints": [
            {"type": "memberOf", "expression": "attribute:ecs.availability-zone == z2"}
        ]
    }
    task = reaches(
        ecs,
        run(ecs, register(ecs, "app", app, volumes=volumes, taskRoleArn=arn), **here),
        "RUNNING",
    )
    plain = reaches(ecs, run(ecs, register(ecs, "plain"), **here), "RUNNING")

    def inside(script, task=task):
        return host.docker("exec", runtime_id(task), "sh", "-c", script)

    def credentials():
        return wait_for(lambda: (text := inside(FETCH)).startswith("{") and json.loads(text))

    def sdk_says():
        return host.docker("exec", runtime_id(task), sys.executable, "-c", SCRIPT).split()

    expected = [
        f"arn:aws:sts::{ACCOUNT}:assumed-role/app/{task_id(task)}",
        "3",
        "AccessDeniedException",
    ]
    assert sdk_says() == expected
    first, path = credentials(), inside("echo $AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    assert "400" in inside(f"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI={path}; {FETCH}", plain)
    assert "400" in inside("wget -qO- http://169.254.170.2/ 2>&1 || true", plain)
    wait_for(lambda: credentials()["Expiration"] > first["Expiration"])
    assert first["SecretAccessKey"] not in "".join(
        path.read_text() for path in agents[2].data.rglob("*.json")
    )

    agents[2].stop()
    agents[2].start()
    theirs = server.client(**keys(credentials()))
    assert sdk_says() == expected
    theirs.list_tasks()
    ecs.stop_task(task=task["taskArn"])
    reaches(ecs, task["taskArn"], "STOPPED")
    with refused("UnrecognizedClientException"):
        theirs.list_tasks()
