"""What Amazon's agent said in the recordings, said again to our server."""

import json
from urllib.parse import urlsplit

import pytest

from harness import wait_for
from steps import container, describe, register, run, send, signed
from wire import INSTANCE_ID, Socket, recording

TELEMETRY_ACKS = {
    "PublishMetricsRequest": "AckPublishMetric",
    "PublishHealthRequest": "AckPublishHealth",
    "PublishInstanceStatusRequest": "AckPublishInstanceStatus",
}


class Agent:
    """Replays events, with the ids that our server gave in place of the recorded ones."""

    def __init__(self, server):
        self.server, self.ids, self.sockets = server, {}, {}

    def say(self, event):
        text = json.dumps(event)
        for recorded, real in self.ids.items():
            text = text.replace(recorded, real)
        event = json.loads(text)
        if "op" in event:
            return self.call(event["op"], event["body"])
        if "upgrade" in event:
            # A space travels as `+`, but is signed as `%20`.
            headers = signed(self.server, None, None, event["upgrade"].replace("+", "%20"))
            address = urlsplit(self.server.url).netloc
            self.sockets[event["channel"]] = Socket.connect(address, event["upgrade"], headers)
        elif "frame" in event:
            socket = self.sockets[event["channel"]]
            socket.send(event["frame"], event.get("framePrefix", ""))
            if event["channel"] == "tcs":
                socket.receive(TELEMETRY_ACKS[event["frame"]["type"]])
        return None

    def call(self, operation, request):
        body = json.dumps(request).encode()
        status, reply = send(self.server, body, signed(self.server, body, operation))
        if operation == "RegisterContainerInstance":
            instance = reply["containerInstance"]
            self.ids[INSTANCE_ID] = instance["containerInstanceArn"][-32:]
            # The agent exits unless each attribute with a value comes back.
            assert all(a in instance["attributes"] for a in request["attributes"] if "value" in a)
        return status, reply


@pytest.fixture
def server(daemon):
    started = daemon("server").start()
    started.client().create_cluster(clusterName="demo")
    return started


def said(name):
    return [event for event in recording(name) if event.get("from") == "agent"]


@pytest.mark.parametrize("name", ["01", "03", "05", "06", "07", "08"])
def test_nothing_that_it_says_gets_an_answer_that_would_block_it(server, name):
    agent = Agent(server)
    for event in said(name):
        status, reply = agent.say(event) or (200, None)
        # Its tasks are not ours, and only this code makes it drop a report.
        if status != 200:
            assert event["op"] == "SubmitTaskStateChange"
            assert reply["__type"] == "InvalidParameterException"
    assert set(agent.sockets) == {"acs", "tcs"}


def test_the_life_of_a_task(server):
    ecs, agent, events = server.client(), Agent(server), said("01")
    first_report = next(n for n, e in enumerate(events) if e.get("op") == "SubmitTaskStateChange")
    for event in events[:first_report]:
        reply = agent.say(event)
        if event.get("op") == "DiscoverPollEndpoint":
            assert reply[1] == {
                "endpoint": f"{server.url}/acs",
                "telemetryEndpoint": f"{server.url}/tcs",
            }
    host = ecs.describe_container_instances(
        cluster="demo", containerInstances=[agent.ids[INSTANCE_ID]]
    )
    assert host["containerInstances"][0]["versionInfo"]["agentVersion"] == "1.105.1"

    register(ecs, "probed", container(dockerLabels={"homeport.probe.tcp": "80"}))
    (failure,) = ecs.run_task(cluster="demo", taskDefinition="probed")["failures"]
    assert "needs Homeport's own agent, for probes" in failure["detail"]

    db = container(name="db", healthCheck={"command": ["CMD", "true"]})
    app = container(dependsOn=[{"containerName": "db", "condition": "HEALTHY"}])
    arn = run(ecs, register(ecs, "web", db, app), cluster="demo")
    agent.ids["01" * 16] = arn[-32:]
    (task,) = agent.sockets["acs"].receive("PayloadMessage")["message"]["tasks"]
    assert task["containers"][0]["healthCheckType"] == "docker"
    assert (
        json.loads(task["containers"][0]["dockerConfig"]["config"])["Healthcheck"]["Retries"] == 3
    )

    seen = []
    for event in events[first_report:]:
        agent.say(event)
        task = describe(ecs, arn)
        seen.append((task["lastStatus"], task["healthStatus"]))
    assert ("RUNNING", "HEALTHY") in seen
    assert wait_for(lambda: describe(ecs, arn)["lastStatus"] == "STOPPED")
    assert {each["hostPort"] for each in task["containers"][1]["networkBindings"]} == {32768, 15353}


def test_its_runtime_reports_map_to_our_states(server):
    ecs, agent, seen = server.client(), Agent(server), []
    for event in said("06"):
        agent.say(event)
        if event.get("frame", {}).get("type") == "PublishInstanceStatusRequest":
            seen += [
                status
                for status in ["HEALTHY", "UNHEALTHY"]
                if ecs.list_container_instances(
                    cluster="demo", filter=f"containerRuntimeStatus == {status}"
                )["containerInstanceArns"]
            ]
    assert seen == ["HEALTHY", "UNHEALTHY", "HEALTHY"]
