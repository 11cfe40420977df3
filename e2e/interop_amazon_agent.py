"""Amazon's own agent joins our server, on a test host, and ours then takes over from it."""

import json
import os
import subprocess

import pytest

from harness import inspect, wait_for
from identities import join_flags, role
from steps import WEB, container, describe, reaches, register, run, runtime_id, started


@pytest.fixture(scope="module")
def binary():
    return os.environ.get("ECS_AGENT_BINARY") or pytest.skip("ECS_AGENT_BINARY names no agent")


def test_it_runs_and_stops_tasks_and_hands_them_over(binary, host, daemon, tmp_path):
    # On any other port its sockets cannot use TLS.
    server = daemon("server", "--listen=127.0.0.1:443").with_tls()
    server.url = "https://127.0.0.1"
    ecs = server.start().client()
    token = json.loads(server.output("token", "create", "--json"))
    env = server.env | {
        "AWS_ACCESS_KEY_ID": token["accessKeyId"],
        "AWS_SECRET_ACCESS_KEY": token["secretAccessKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "SSL_CERT_FILE": server.variables()["AWS_CA_BUNDLE"],
        "ECS_EXTERNAL": "true",
        "ECS_ENABLE_TASK_IAM_ROLE": "true",
        "ECS_ENABLE_TASK_IAM_ROLE_NETWORK_HOST": "true",
        "ECS_BACKEND_HOST": server.url,
        "ECS_DATADIR": str(tmp_path),
        "ECS_AUDIT_LOGFILE": str(tmp_path / "audit.log"),
        "ECS_IMAGE_PULL_BEHAVIOR": "prefer-cached",
        "ECS_ENABLE_TASK_CPU_MEM_LIMIT": "false",
    }
    amazon = subprocess.Popen([binary], env=env)
    try:
        kept = exercise(ecs, server)
    finally:
        amazon.terminate()
        amazon.wait(60)

    began = inspect(runtime_id(kept))["State"]["StartedAt"]
    ours = daemon("agent", *join_flags(server, "--host", kept["containerInstanceArn"][-32:]))
    assert "Adopted 4 of 4" in ours.command("agent", "import", str(tmp_path / "agent.db")).stdout
    ours.start()
    wait_for(lambda: describe(ecs, kept["taskArn"])["connectivity"] == "CONNECTED")
    assert ecs.list_container_instances()["containerInstanceArns"] == [kept["containerInstanceArn"]]
    assert inspect(runtime_id(kept))["State"]["StartedAt"] == began
    ecs.stop_task(task=kept["taskArn"])
    ended = reaches(ecs, kept["taskArn"], "STOPPED")
    assert [each["exitCode"] for each in ended["containers"]] == [0, 0]


def exercise(ecs, server):
    wait_for(lambda: "an agent has connected" in server.log.read_text())
    job = reaches(ecs, run(ecs, register(ecs, "job", container("exit 3"))), "STOPPED")
    assert (job["stopCode"], job["containers"][0]["exitCode"]) == ("EssentialContainerExited", 3)

    arn = role(server, "app")
    fetch = "wget -qO- http://127.0.0.1:51679$AWS_CONTAINER_CREDENTIALS_RELATIVE_URI | grep " + arn
    asks = register(ecs, "asks", container(fetch), networkMode="host", taskRoleArn=arn)
    assert reaches(ecs, run(ecs, asks), "STOPPED")["containers"][0]["exitCode"] == 0

    stopped = started(ecs, "idle", container(restartPolicy={"enabled": True}))
    ecs.stop_task(task=stopped["taskArn"])
    assert reaches(ecs, stopped["taskArn"], "STOPPED")["stopCode"] == "UserInitiated"

    db = container(
        WEB.format(80),
        name="db",
        healthCheck={"command": ["CMD", "true"], "interval": 5},
        portMappings=[{"containerPortRange": "80-82"}],
        mountPoints=[{"sourceVolume": "scratch", "containerPath": "/data"}],
        ulimits=[{"name": "nofile", "softLimit": 111, "hardLimit": 222}],
    )
    app = container(dependsOn=[{"containerName": "db", "condition": "HEALTHY"}], links=["db"])
    kept = started(ecs, "web", db, app, volumes=[{"name": "scratch"}])
    assert kept["containers"][0]["networkBindings"][0]["containerPortRange"] == "80-82"
    assert inspect(runtime_id(kept))["HostConfig"]["Ulimits"][0]["Soft"] == 111
    # This comes by the telemetry socket.
    wait_for(lambda: describe(ecs, kept["taskArn"])["healthStatus"] == "HEALTHY")
    return kept
