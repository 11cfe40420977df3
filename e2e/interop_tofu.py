"""Stacks of OpenTofu and Terraform, unedited, with the stock AWS provider."""

import json

import pytest

from harness import IMAGE, ROOT, free_port, http_get, wait_for
from inventory import inventory
from tofu import Tofu

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("mode", ["awsvpc", "bridge"])
def test_the_example_serves_rolls_out_refuses_a_broken_release_and_leaves_nothing(
    host, daemon, tmp_path, mode
):
    env = {"HOMEPORT_VPC_NETWORKING": "true", "HOMEPORT_LINK_LOCAL_METADATA": "true"}
    server, port = daemon("up", "--instance-driver=local", env=env).start(), free_port()
    before = inventory(server)
    settings = {"image": IMAGE, "listener_port": port, "network_mode": mode}
    stack = Tofu(server, ROOT / "examples/opentofu", tmp_path, **settings)

    def page():
        return http_get(f"http://127.0.0.1:{port}/")

    try:
        assert stack.apply()["url"].endswith(f":{port}/")
        assert page() == (200, "v1\n")
        stack.has_nothing_to_do()
        stack.apply(release="v2")
        assert page() == (200, "v2\n")
        failed = stack.command("apply", "-auto-approve", "-var=image=homeport-test:absent")
        assert "circuit breaker" in failed.stderr
        assert page() == (200, "v2\n")
    finally:
        stack.destroy()
    wait_for(lambda: inventory(server) == before)


def test_terraform_makes_changes_imports_and_destroys_the_other_kinds(daemon, tmp_path):
    server = daemon("server").start()
    before = inventory(server)
    stack = Tofu(server, ROOT / "e2e/fixtures/tofu-breadth", tmp_path, program="terraform")
    for round in (1, 2):
        stack.apply(round=round)
        stack.has_nothing_to_do()

    state = stack.directory / "terraform.tfstate"
    whole = json.loads(state.read_text())
    ids = {
        "aws_ecs_cluster": "own",
        "aws_ecs_service": "own/own",
        "aws_lambda_function": "own",
        "aws_cloudwatch_event_rule": "own",
        "aws_cloudwatch_metric_alarm": "own",
    }
    whole["resources"] = [
        it for it in whole["resources"] if it["mode"] == "data" or it["type"] not in ids
    ]
    state.write_text(json.dumps(whole))
    blocks = [f'import {{\n  to = {kind}.own\n  id = "{id}"\n}}\n' for kind, id in ids.items()]
    (stack.directory / "imports.tf").write_text("".join(blocks))
    assert "5 imported, 0 added" in stack.output("apply", "-auto-approve")
    stack.destroy()
    assert inventory(server) == before
