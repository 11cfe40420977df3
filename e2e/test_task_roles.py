import json

import pytest

from harness import wait_for
from identities import role, trusting
from steps import container, describe, reaches, refused, register, run, task_id


@pytest.mark.usefixtures("free_host")
def test_a_task_on_the_hosts_network_has_its_role_without_root(up, ecs, name):
    own = [{"name": "AWS_ENDPOINT_URL_SSM", "value": "http://127.0.0.1:1"}]
    script = "wget -qO- $AWS_CONTAINER_CREDENTIALS_FULL_URI; echo; env | grep -c ^AWS_ENDPOINT_URL_; echo $AWS_ENDPOINT_URL_SSM"
    definition = register(ecs, name, container(script, environment=own), networkMode="host")
    arn = role(up, name)
    task = reaches(ecs, run(ecs, definition, overrides={"taskRoleArn": name}), "STOPPED")
    given, count, ssm = up.output("logs", task_id(task), "--follow").splitlines()
    assert (json.loads(given)["RoleArn"], int(count) >= 9, ssm) == (arn, True, own[0]["value"])


def test_a_role_that_does_not_trust_ecs_starts_no_task(up, ecs, name):
    arn = role(up, name, trust=trusting({"Service": "ec2.amazonaws.com"}))
    definition = register(ecs, name, networkMode="host", taskRoleArn=arn)
    with refused("ClientException", "unable to assume the role", "trust policy"):
        ecs.run_task(taskDefinition=definition)
    ecs.create_service(serviceName=name, taskDefinition=definition, desiredCount=1)
    stopped = wait_for(lambda: ecs.list_tasks(family=name, desiredStatus="STOPPED")["taskArns"])
    assert "unable to assume the role" in describe(ecs, stopped[0])["stoppedReason"]
    ecs.delete_service(service=name, force=True)
    assert up.containers() == set()
