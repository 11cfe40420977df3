"""A host whose Docker is frozen, beside one whose Docker works."""

import json
import signal
from datetime import UTC, datetime

from harness import inspect, wait_for
from steps import container, describe, reaches, run, runtime_id, send, signed, started


def test_a_frozen_docker_takes_its_host_out_of_placement_until_it_thaws(host, daemon):
    server = daemon("server").start()
    ecs = server.client()
    ecs.create_cluster()

    def with_status(status):
        reply = ecs.list_container_instances(filter=f"containerRuntimeStatus == {status}")
        return reply["containerInstanceArns"]

    daemon("agent", env=server.variables()).start()
    (sick,) = wait_for(lambda: with_status("HEALTHY"))
    kept = started(ecs, "idle", container())
    machines_own = host.earlier_docker or "unix:///var/run/docker.sock"
    daemon("agent", env=server.variables() | {"DOCKER_HOST": machines_own}).start()
    wait_for(lambda: len(with_status("HEALTHY")) == 2)

    host.dockerd.send_signal(signal.SIGSTOP)
    frozen_at = datetime.now(UTC)
    try:
        assert wait_for(lambda: with_status("UNHEALTHY")) == [sick]
        reply = ecs.describe_container_instances(
            containerInstances=[sick], include=["CONTAINER_INSTANCE_HEALTH"]
        )
        health = reply["containerInstances"][0]["healthStatus"]
        (detail,) = health["details"]
        assert (health["overallStatus"], detail["type"]) == ("IMPAIRED", "CONTAINER_RUNTIME")
        assert "no answer in 2 s" in detail["statusReason"]
        # Three probes of 2 s decide this, and not the machine's speed.
        assert (detail["lastStatusChange"] - frozen_at).total_seconds() < 10
        raw = send(
            server,
            (body := json.dumps({"containerInstances": [sick]}).encode()),
            signed(server, body, "DescribeContainerInstances"),
        )
        assert raw[1]["containerInstances"][0]["health"] == {"containerRuntimeStatus": "UNHEALTHY"}

        tasks = [reaches(ecs, run(ecs, "idle"), "RUNNING") for _ in range(3)]
        assert sick not in {task["containerInstanceArn"] for task in tasks}
    finally:
        host.dockerd.send_signal(signal.SIGCONT)

    wait_for(lambda: sick in with_status("HEALTHY"))
    assert reaches(ecs, run(ecs, "idle"), "RUNNING")["containerInstanceArn"] == sick
    assert describe(ecs, kept["taskArn"])["version"] == kept["version"]
    assert inspect(runtime_id(kept))["State"]["Running"]
