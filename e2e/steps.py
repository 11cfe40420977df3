"""What many tests do."""

import contextlib
import http.client
import json
from urllib.parse import urlsplit

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from harness import IDLE, IMAGE, wait_for

PREFIX = "arn:aws:ecs:us-east-1:123456789012"
WEB = "hostname > /www/index.html; trap 'exit 0' TERM; httpd -f -p {} -h /www & wait"


def container(script=IDLE, **settings):
    command = ["sh", "-c", script]
    return {"name": "app", "image": IMAGE, "memory": 16, "command": command} | settings


def awslogs(group, **options):
    options = {"group": group, "region": "eu-west-1", "stream-prefix": "p"} | options
    named = {f"awslogs-{key.replace('_', '-')}": value for key, value in options.items()}
    return {"logDriver": "awslogs", "options": named}


def definition_file(directory, family, *containers):
    path = directory / f"{family}.json"
    definition = {"family": family, "containerDefinitions": list(containers) or [container()]}
    path.write_text(json.dumps(definition, indent=2))
    return path


def task_id(task):
    return task["taskArn"].rsplit("/", 1)[1]


def register(ecs, family, *containers, **settings):
    containers = list(containers) or [container()]
    reply = ecs.register_task_definition(family=family, containerDefinitions=containers, **settings)
    return reply["taskDefinition"]["taskDefinitionArn"]


def run(ecs, definition, **settings):
    reply = ecs.run_task(taskDefinition=definition, **settings)
    assert reply["failures"] == []
    return reply["tasks"][0]["taskArn"]


def describe(ecs, task):
    cluster = task.split("/")[1]
    return ecs.describe_tasks(cluster=cluster, tasks=[task], include=["TAGS"])["tasks"][0]


def reaches(ecs, task, status):
    def check():
        found = describe(ecs, task)
        assert found["lastStatus"] != "STOPPED" or status == "STOPPED", found
        return found["lastStatus"] == status and found

    return wait_for(check)


def service(ecs, name):
    return ecs.describe_services(services=[name], include=["TAGS"])["services"][0]


def events(ecs, name):
    return " ".join(event["message"] for event in service(ecs, name)["events"])


def serving(ecs, name, count, where=lambda tasks: True, cluster="default"):
    """Waits until a service wants exactly `count` tasks, and all of them run."""

    def check():
        arns = ecs.list_tasks(cluster=cluster, serviceName=name)["taskArns"]
        tasks = ecs.describe_tasks(cluster=cluster, tasks=arns)["tasks"] if arns else []
        states = [task["lastStatus"] for task in tasks]
        return states == ["RUNNING"] * count and where(tasks) and [tasks]

    return wait_for(check)[0]


def runtime_ids(tasks):
    return {each["runtimeId"] for task in tasks for each in task["containers"]}


def host_port(task):
    return task["containers"][0]["networkBindings"][0]["hostPort"]


@contextlib.contextmanager
def refused(code, *words, status=400):
    with pytest.raises(ClientError) as caught:
        yield caught
    response = caught.value.response
    assert response["Error"]["Code"] == code, response["Error"]
    assert response["ResponseMetadata"]["HTTPStatusCode"] == status
    for word in words:
        assert word in response["Error"]["Message"]


def invalid(*words):
    return refused("InvalidParameterException", *words)


def started(ecs, family, *containers, **settings):
    return reaches(ecs, run(ecs, register(ecs, family, *containers, **settings)), "RUNNING")


def runtime_id(task, position=0):
    return task["containers"][position]["runtimeId"]


def signed(up, body, operation="CreateCluster", path="/"):
    """The headers of a call or, with no operation, of a GET."""
    variables = up.variables()
    headers = {
        "X-Amz-Target": f"AmazonEC2ContainerServiceV20141113.{operation}",
        "Content-Type": "application/x-amz-json-1.1",
    }
    method, headers = ("POST", headers) if operation else ("GET", {})
    request = AWSRequest(method, up.url + path, headers, body)
    key = Credentials(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    SigV4Auth(key, "ecs", "us-east-1").add_auth(request)
    return dict(request.headers)


def send(up, body, headers, method="POST", path="/"):
    connection = http.client.HTTPConnection(urlsplit(up.url).netloc, timeout=30)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())
