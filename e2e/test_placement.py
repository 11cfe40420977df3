"""Constraints, strategies and attributes, on real agents and on a simulated fleet."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, wait_for
from steps import container, invalid, reaches, refused, register, run, serving


def where(expression):
    return [{"type": "memberOf", "expression": expression}]


def listed(ecs, expression):
    pages = ecs.get_paginator("list_container_instances").paginate(filter=expression)
    return [arn for page in pages for arn in page["containerInstanceArns"]]


def aws(server, *arguments):
    env = os.environ | server.variables() | {"HOME": str(server.data)}
    program = Path(sys.executable).parent / "aws"
    return json.loads(subprocess.check_output([program, *arguments], env=env) or "null")


@pytest.fixture
def server(daemon):
    started = daemon("server").start()
    started.client().create_cluster()
    return started


@pytest.fixture
def fleet(server):
    """Twelve hosts in three zones, of which three are spot."""
    with server.fleet("--hosts=12", "--spot-percent=3"):
        yield server.client()


def test_attributes_from_the_config_and_from_the_api_decide(server, daemon, tmp_path):
    ecs, agents = server.client(), []
    for kind in ["On-Demand", "Spot"]:
        (tmp_path / kind).write_text(
            f'ECS_INSTANCE_ATTRIBUTES={{"LifeCycle": "{kind}", "rack": "a"}}'
        )
        flags = [
            "--config",
            str(tmp_path / kind),
            "--zone",
            kind.lower(),
            "--lifecycle",
            kind.lower(),
        ]
        agents.append(
            daemon("agent", *flags, "--instance-type=big", env=server.variables()).start()
        )
    wait_for(lambda: len(listed(ecs, "agentConnected == true")) == 2)
    (steady,) = listed(ecs, "attribute:LifeCycle == On-Demand")
    (spot,) = listed(
        ecs, "attribute:homeport.lifecycle == spot && attribute:ecs.instance-type == big"
    )

    register(ecs, "app", placementConstraints=where("attribute:LifeCycle == On-Demand"))
    tasks = [reaches(ecs, run(ecs, "app"), "RUNNING") for _ in range(3)]
    assert {(t["containerInstanceArn"], t["availabilityZone"]) for t in tasks} == {
        (steady, "on-demand")
    }
    assert [len(agent.containers()) for agent in agents] == [3, 0]

    swap = [
        f"name=LifeCycle,value={v},targetId={arn}"
        for v, arn in [("Spot", steady), ("On-Demand", spot)]
    ]
    aws(server, "ecs", "put-attributes", "--attributes", *swap)
    assert reaches(ecs, run(ecs, "app"), "RUNNING")["containerInstanceArn"] == spot

    agents[1].stop()
    (tmp_path / "Spot").write_text('ECS_INSTANCE_ATTRIBUTES={"LifeCycle": "Spot", "rack": "b"}')
    agents[1].start()
    assert wait_for(
        lambda: listed(ecs, "attribute:rack == b and attribute:LifeCycle == On-Demand")
    ) == [spot]


@pytest.mark.parametrize(
    "value", ['{"a": "b"', '{"a": 3}', '{"a b": "c"}', '{"ecs.os-type": "x"}', "a=b"]
)
def test_malformed_attributes_stop_the_agent(daemon, tmp_path, value):
    config = tmp_path / "ecs.config"
    config.write_text(f"# ours\nECS_INSTANCE_ATTRIBUTES={value}\n")
    up = daemon("up", "--config", str(config))
    assert up.launch().wait(30) == 1
    assert f"{config}, line 2: ECS_INSTANCE_ATTRIBUTES" in up.log.read_text()


def test_put_list_and_delete_attributes(fleet):
    hosts = listed(fleet, "attribute:ecs.availability-zone == zone-0")
    fleet.put_attributes(
        attributes=[{"name": "gpu", "value": "a 1", "targetId": arn} for arn in hosts]
    )

    def found(**filters):
        pages = fleet.get_paginator("list_attributes").paginate(
            targetType="container-instance", PaginationConfig={"PageSize": 3}, **filters
        )
        return [(each["targetId"], each["name"]) for page in pages for each in page["attributes"]]

    assert found(attributeName="gpu", attributeValue="a 1") == [(arn, "gpu") for arn in hosts]
    assert len(set(found())) == len(found()) == 12 * 3 + 4
    fleet.delete_attributes(attributes=[{"name": "gpu", "targetId": hosts[0]}])
    assert listed(fleet, "attribute:gpu exists") == hosts[1:]

    with refused("AttributeLimitExceededException"):
        fleet.put_attributes(
            attributes=[{"name": f"n{n}", "targetId": hosts[1]} for n in range(10)]
        )
    assert listed(fleet, "attribute:n0 exists") == []
    with refused("TargetNotFoundException"):
        fleet.put_attributes(
            attributes=[{"name": "a", "targetId": "0" * 32, "targetType": "container-instance"}]
        )
    with invalid("Only the agent"):
        fleet.put_attributes(attributes=[{"name": "ecs.capability.efs", "targetId": hosts[0]}])


def test_a_service_keeps_off_spot_and_spreads_over_zones(fleet):
    settings = {
        "placementConstraints": [
            *where("attribute:homeport.lifecycle != spot"),
            {"type": "distinctInstance"},
        ],
        "placementStrategy": [
            {"type": "spread", "field": "attribute:ecs.availability-zone"},
            {"type": "binpack", "field": "MEMORY"},
        ],
    }
    created = fleet.create_service(
        serviceName="web", taskDefinition=register(fleet, "web"), desiredCount=9, **settings
    )
    assert {key: created["service"][key] for key in settings} == settings
    assert {task["containerInstanceArn"] for task in serving(fleet, "web", 9)} == set(
        listed(fleet, "attribute:homeport.lifecycle == on-demand")
    )
    fleet.update_service(service="web", desiredCount=3)
    zones = collections.Counter(task["availabilityZone"] for task in serving(fleet, "web", 3))
    assert list(zones.values()) == [1, 1, 1]

    apart = run(fleet, "web", placementConstraints=where("not(task:group == service:web)"))
    beside = listed(fleet, "task:group == service:web")
    assert reaches(fleet, apart, "RUNNING")["containerInstanceArn"] not in beside
    assert (
        fleet.update_service(service="web", placementConstraints=[])["service"][
            "placementConstraints"
        ]
        == []
    )


def test_a_failure_and_an_explanation_give_the_numbers(server, fleet):
    spot = where("attribute:homeport.lifecycle == spot")
    register(fleet, "big", container(memory=6292), placementConstraints=spot)
    reply = fleet.run_task(taskDefinition="big", count=4)
    (failure,) = reply["failures"]
    assert failure["reason"] == "RESOURCE:MEMORY"
    assert (
        failure["detail"]
        == f"The task needs 6292 MiB, and host {failure['arn'][-32:]} has 1900 free."
    )

    model = f"file://{ROOT}/models/homeport.json"
    aws(server, "configure", "add-model", "--service-model", model, "--service-name", "homeport")
    told = aws(server, "homeport", "explain-placement", "--task-definition", "big")
    assert [
        (each["needs"], each["removedCount"]) for each in told["filters"] if each["removedCount"]
    ] == [
        ("a host where attribute:homeport.lifecycle == spot", 9),
        ("6292 MiB", 3),
    ]
    assert (told["registeredCount"], told["fittingCount"], told["nearestMiss"]) == (12, 0, failure)

    fleet.create_service(serviceName="web", taskDefinition=register(fleet, "web"), desiredCount=0)
    told = aws(server, "homeport", "explain-placement", "--service", "web")
    assert (told["fittingCount"], told["preferredArn"] in told["fittingArns"]) == (12, True)
    assert len(fleet.list_tasks()["taskArns"]) == 3


def test_a_malformed_expression_is_refused_wherever_it_is_submitted(server):
    ecs, bad, words = (
        server.client(),
        where("attribute:a = b"),
        "character 13: expected an operator",
    )
    with refused("ClientException", words):
        register(ecs, "app", placementConstraints=bad)
    register(ecs, "app")
    with invalid(words):
        ecs.run_task(taskDefinition="app", placementConstraints=bad)
    with invalid(words):
        ecs.create_service(
            serviceName="a", taskDefinition="app", desiredCount=1, placementConstraints=bad
        )
    with invalid(words):
        listed(ecs, "attribute:a = b")
    with invalid("2000 characters"):
        listed(ecs, "(" * 500_000)
    with invalid("binpack takes cpu or memory"):
        ecs.run_task(taskDefinition="app", placementStrategy=[{"type": "binpack", "field": "disk"}])
