"""Three test hosts, of which one dies, is cut off, or is drained."""

import signal

import pytest

from harness import docker_events, wait_for
from steps import container, describe, events, reaches, register, service, serving
from testhost import Site

SLOW_TO_STOP = "trap 'sleep 1; exit 0' TERM; sleep 3600 & wait"


@pytest.fixture
def cluster(site, daemon):
    """A client, and each instance's host and agent."""
    server = daemon("server", "--insecure-http", "--lost-after=8s", "--settle=1s")
    port = server.url.rsplit(":")[-1]
    server.env["HOMEPORT_LISTEN"] = f"0.0.0.0:{port}"
    ecs, members = server.start().client(), {}
    ecs.create_cluster()
    for number, host in enumerate(site.hosts):
        flags = ["--insecure-http", f"--server=http://{Site.ADDRESS}:{port}", f"--zone=z{number}"]
        agent = daemon("agent", *flags, env=server.variables() | {"DOCKER_HOST": host.address})
        agent.wrapper = host.wrapper
        agent.start()
        joined = {
            "filter": f"agentConnected == true and attribute:ecs.availability-zone == z{number}"
        }
        (arn,) = wait_for(
            lambda f=joined: ecs.list_container_instances(**f)["containerInstanceArns"]
        )
        members[arn] = (host, agent)
    return ecs, members


def running(site):
    return [len(host.docker("ps", "--quiet").split()) for host in site.hosts]


def hosts_of(tasks):
    return {task["containerInstanceArn"] for task in tasks}


def test_the_tasks_of_a_killed_host_return_on_the_others(site, cluster):
    ecs, members = cluster
    ecs.create_service(serviceName="web", taskDefinition=register(ecs, "web"), desiredCount=3)
    serving(ecs, "web", 3)
    dead, (host, agent) = next(iter(members.items()))
    site.plug(host, False)
    agent.stop(signal.SIGKILL)
    host.remove_containers()
    site.plug(host, True)

    serving(ecs, "web", 3, lambda tasks: dead not in hosts_of(tasks))
    assert sorted(running(site)) == [0, 1, 2]
    assert f"{dead[-32:]}), which is lost" in events(ecs, "web")

    agent.start()
    serving(ecs, "web", 3, lambda tasks: len(hosts_of(tasks)) == 3)
    wait_for(lambda: "is AZ balanced" in events(ecs, "web") and running(site) == [1, 1, 1])


def test_a_partition_heals_and_nothing_that_must_be_alone_runs_twice(site, cluster):
    ecs, members = cluster
    cut_off, (host, _) = next(iter(members.items()))
    register(ecs, "web")
    ecs.create_service(
        serviceName="web",
        taskDefinition="web",
        desiredCount=3,
        availabilityZoneRebalancing="DISABLED",
    )
    ecs.create_service(
        serviceName="single",
        taskDefinition="web",
        desiredCount=1,
        deploymentConfiguration={"minimumHealthyPercent": 0, "maximumPercent": 100},
        placementConstraints=[
            {"type": "memberOf", "expression": "attribute:ecs.availability-zone == z0"}
        ],
    )
    job = ecs.start_task(taskDefinition="web", containerInstances=[cut_off])["tasks"][0]["taskArn"]
    reaches(ecs, job, "RUNNING")
    serving(ecs, "web", 3)
    (single,) = serving(ecs, "single", 1)
    ecs.update_service(service="single", placementConstraints=[])

    site.plug(host, False)
    try:
        serving(ecs, "web", 3, lambda tasks: cut_off not in hosts_of(tasks))
        assert sum(running(site)) == 6
        assert "is not replacing its tasks" in events(ecs, "single")
        shown = describe(ecs, job)
        assert (shown["lastStatus"], shown["connectivity"]) == ("RUNNING", "DISCONNECTED")
        assert "unreachable" in shown["containers"][0]["reason"]
    finally:
        site.plug(host, True)

    wait_for(lambda: sum(running(site)) == 5 and service(ecs, "single")["runningCount"] == 1)
    assert serving(ecs, "single", 1)[0]["taskArn"] == single["taskArn"]
    assert describe(ecs, job)["connectivity"] == "CONNECTED"


def test_a_daemon_is_signalled_only_after_the_replicas_of_a_draining_host(site, cluster):
    ecs, members = cluster
    ecs.create_service(
        serviceName="logs", taskDefinition=register(ecs, "logs"), schedulingStrategy="DAEMON"
    )
    register(ecs, "web", container(SLOW_TO_STOP))
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=6)
    assert hosts_of(serving(ecs, "logs", 3)) == hosts_of(serving(ecs, "web", 6)) == set(members)
    drained, (host, _) = next(iter(members.items()))
    since = service(ecs, "logs")["createdAt"].timestamp()

    ecs.update_container_instances_state(containerInstances=[drained], status="DRAINING")
    wait_for(lambda: running(site) == [0, 4, 4])
    family = "com.amazonaws.ecs.task-definition-family"
    happened = docker_events(since, host=host.address)
    order = [(each["Action"], each["Actor"]["Attributes"].get(family)) for each in happened]
    ends = [each for each in order if each in [("die", "web"), ("kill", "logs")]]
    assert ends == [("die", "web"), ("die", "web"), ("kill", "logs")]
    assert service(ecs, "logs")["desiredCount"] == 2


def test_two_tasks_are_still_in_different_zones_after_a_deployment(cluster):
    ecs, _ = cluster
    ecs.create_service(serviceName="web", taskDefinition=register(ecs, "web"), desiredCount=2)
    serving(ecs, "web", 2)
    newer = register(ecs, "web")
    ecs.update_service(service="web", taskDefinition=newer)
    tasks = serving(ecs, "web", 2, lambda tasks: {t["taskDefinitionArn"] for t in tasks} == {newer})
    assert len({task["availabilityZone"] for task in tasks}) == 2
