from containers import kill
from harness import http_get, wait_for
from steps import (
    WEB,
    container,
    events,
    host_port,
    invalid,
    refused,
    register,
    runtime_ids,
    service,
    serving,
)


def test_a_service_of_three_survives_a_kill(up, ecs, name):
    register(ecs, name, container(WEB.format(80), portMappings=[{"containerPort": 80}]))
    ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=3)
    before = runtime_ids(serving(ecs, name, 3))
    victim = min(before)
    kill(victim)

    tasks = serving(ecs, name, 3, lambda tasks: victim not in runtime_ids(tasks))
    assert runtime_ids(tasks) & before == before - {victim}
    for url in [f"http://127.0.0.1:{host_port(task)}/" for task in tasks]:
        assert wait_for(lambda url=url: http_get(url))[0] == 200
    assert runtime_ids(tasks) <= up.containers()
    assert {task["group"] for task in tasks} == {f"service:{name}"}


def test_scaling_a_new_definition_and_deletion(up, ecs, name):
    ecs.create_service(serviceName=name, taskDefinition=register(ecs, name), desiredCount=1)
    serving(ecs, name, 1)
    ecs.update_service(service=name, desiredCount=2)
    old = runtime_ids(serving(ecs, name, 2))

    newer = register(ecs, name)
    updated = ecs.update_service(service=name, taskDefinition=name)["service"]
    assert [each["status"] for each in updated["deployments"]] == ["PRIMARY", "ACTIVE"]
    ecs.get_waiter("services_stable").wait(
        services=[name], WaiterConfig={"Delay": 0.1, "MaxAttempts": 600}
    )
    tasks = serving(ecs, name, 2)
    assert {task["taskDefinitionArn"] for task in tasks} == {newer}
    wait_for(lambda: service(ecs, name)["deployments"][0]["rolloutState"] == "COMPLETED")
    assert "has reached a steady state" in events(ecs, name)

    with invalid("scaled above 0"):
        ecs.delete_service(service=name)
    ecs.update_service(service=name, desiredCount=0)
    assert ecs.delete_service(service=name)["service"]["status"] == "DRAINING"
    wait_for(lambda: service(ecs, name)["status"] == "INACTIVE")
    wait_for(lambda: not up.containers() & (old | runtime_ids(tasks)))
    assert not [arn for arn in ecs.list_services()["serviceArns"] if name in arn]
    with refused("ServiceNotActiveException"):
        ecs.update_service(service=name, desiredCount=1)


def test_a_service_says_why_it_has_no_tasks(ecs, name):
    register(ecs, name, container(memory=2_000_000_000))
    ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=1)
    wait_for(lambda: "has insufficient memory available" in events(ecs, name))

    ecs.update_service(service=name, taskDefinition=register(ecs, name, container("exit 1")))
    wait_for(lambda: "unable to consistently start tasks" in events(ecs, name))
    ecs.delete_service(service=name, force=True)


def test_settings_are_echoed_and_merged(ecs, name):
    breaker = {"enable": False, "rollback": False}
    request = {
        "serviceName": name,
        "taskDefinition": register(ecs, name),
        "desiredCount": 0,
        "clientToken": name,
        "launchType": "EXTERNAL",
        "propagateTags": "SERVICE",
        "tags": [{"key": "team", "value": "blue"}],
        "deploymentConfiguration": {"maximumPercent": 150, "deploymentCircuitBreaker": breaker},
    }
    created = ecs.create_service(**request)["service"]
    assert ecs.create_service(**request)["service"]["createdAt"] == created["createdAt"]
    with invalid("not idempotent"):
        ecs.create_service(**request | {"desiredCount": 1})

    ecs.update_service(service=name, deploymentConfiguration={"minimumHealthyPercent": 50})
    found = service(ecs, created["serviceArn"])
    assert found["deploymentConfiguration"] == {
        "maximumPercent": 150,
        "minimumHealthyPercent": 50,
        "deploymentCircuitBreaker": breaker,
    }
    for key in ["launchType", "propagateTags", "tags", "taskDefinition"]:
        assert found[key] == request[key]
    assert found["schedulingStrategy"] == "REPLICA"


def test_what_is_not_supported_or_out_of_range_is_refused_by_name(ecs, name):
    request = {"serviceName": name, "taskDefinition": register(ecs, name), "desiredCount": 1}
    daemon = {"schedulingStrategy": "DAEMON", "desiredCount": None}
    at_most = {"deploymentConfiguration": {"maximumPercent": 100}}
    breaker = {
        "enable": True,
        "rollback": True,
        "thresholdConfiguration": {"type": "COUNT", "value": 0},
    }
    for settings, word in [
        ({"schedulingStrategy": "DAEMON"}, "desired count"),
        (
            daemon | {"deploymentConfiguration": {"maximumPercent": 200}},
            "maximumPercent must be 100",
        ),
        (daemon | {"deploymentController": {"type": "EXTERNAL"}}, "DAEMON"),
        (at_most | {"availabilityZoneRebalancing": "ENABLED"}, "maximumPercent <= 100"),
        ({"deploymentConfiguration": {"minimumHealthyPercent": 101}}, "minimumHealthyPercent"),
        ({"tags": [{"key": "homeport:replace-lost", "value": "yes"}]}, "true or false"),
        ({"loadBalancers": [{"containerName": "app"}]}, "loadBalancers"),
        ({"deploymentConfiguration": {"deploymentCircuitBreaker": breaker}}, "threshold"),
        ({"deploymentController": {"type": "CODE_DEPLOY"}}, "CODE_DEPLOY"),
        ({"serviceConnectConfiguration": {"enabled": True}}, "needs a namespace"),
        ({"desiredCount": -1}, "desiredCount"),
        ({"serviceName": "a/b"}, "serviceName"),
    ]:
        with invalid(word):
            ecs.create_service(**{k: v for k, v in (request | settings).items() if v is not None})
    assert ecs.describe_services(services=[name])["failures"][0]["reason"] == "MISSING"
    with refused("ServiceNotFoundException"):
        ecs.update_service(service=name, desiredCount=1)


def test_services_come_ten_at_a_time(ecs, name):
    ecs.create_cluster(clusterName=name)
    register(ecs, name)
    names = [f"s{number:02}" for number in range(12)]
    for each in names:
        ecs.create_service(cluster=name, serviceName=each, taskDefinition=name, desiredCount=0)
    pages = ecs.get_paginator("list_services").paginate(cluster=name)
    listed = [[arn.rsplit("/")[-1] for arn in page["serviceArns"]] for page in pages]
    assert listed == [names[:10], names[10:]]
    with invalid("at most 10"):
        ecs.describe_services(cluster=name, services=names[:11])
    with refused("ClusterContainsServicesException"):
        ecs.delete_cluster(cluster=name)
