"""The example's app, as CDK synthesizes it."""

import os
import subprocess

import pytest

from harness import IMAGE, ROOT, docker, http_get, wait_for
from inventory import inventory
from stacks import Stack

TOOLS = ROOT / ".tools/cdk"


@pytest.mark.timeout(600)
def test_the_example_serves_rolls_out_drains_and_leaves_nothing(host, daemon, tmp_path):
    if not (TOOLS / "installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs micromamba")
    path = {"PATH": f"{TOOLS}/bin:{os.environ['PATH']}"}
    synthesize = [TOOLS / "venv/bin/python", ROOT / "examples/cdk/app.py"]
    subprocess.run(synthesize, cwd=tmp_path, env=os.environ | path, check=True)
    docker("tag", IMAGE, "homeport-demo")
    env = {"HOMEPORT_VPC_NETWORKING": "true", "HOMEPORT_LINK_LOCAL_METADATA": "true"}
    server = daemon("up", "--instance-driver=local", env=env).start()
    before, out = inventory(server), tmp_path / "cdk.out"

    printed = server.output("stack", "deploy", out, "--name=web")
    assert printed.index("platform is CREATE_COMPLETE") < printed.index("web is CREATE_COMPLETE")
    for note in ("drains the group's hosts", "default security group's rules", "analytics"):
        assert note in printed
    assert http_get("http://127.0.0.1:8080/") == (200, "v1\n")
    assert "platform: no changes" in server.output("stack", "deploy", out, "-p", "Release=v2")
    assert http_get("http://127.0.0.1:8080/") == (200, "v2\n")
    groups = server.client("ec2").describe_security_groups(GroupNames=["default"])["SecurityGroups"]
    assert sorted(len(it["IpPermissions"] + it["IpPermissionsEgress"]) for it in groups) == [0, 2]

    # The drain hook's effect: the tasks leave a host only once they run on the next.
    ecs, scaling = server.client(), server.client("autoscaling")
    (cluster,) = (
        it for name, it in Stack(server, "platform").ids().items() if name[:8] == "ClusterE"
    )
    (machine,) = scaling.describe_auto_scaling_instances()["AutoScalingInstances"]
    old = set(ecs.list_tasks(cluster=cluster)["taskArns"])
    scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=machine["InstanceId"], ShouldDecrementDesiredCapacity=False
    )

    def has_moved():
        assert http_get("http://127.0.0.1:8080/") == (200, "v2\n")
        return not old & set(ecs.list_tasks(cluster=cluster)["taskArns"])

    wait_for(has_moved)
    assert "in use by web" in server.command("stack", "rm", "platform").stderr
    server.output("stack", "rm", "web", "platform")
    assert inventory(server) == before
