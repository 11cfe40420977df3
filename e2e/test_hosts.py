"""A server and its agents as separate processes."""

import signal

import pytest

from harness import wait_for
from steps import describe, reaches, register, run, runtime_ids, serving


def hosts(ecs):
    arns = ecs.list_container_instances()["containerInstanceArns"]
    reply = ecs.describe_container_instances(containerInstances=arns) if arns else {}
    return reply.get("containerInstances", [])


def await_connected(ecs, count):
    wait_for(lambda: sum(host["agentConnected"] for host in hosts(ecs)) == count)


@pytest.fixture
def server(daemon):
    started = daemon("server").start()
    started.client().create_cluster()
    return started


def test_two_agents_share_a_service_and_one_is_drained(daemon, server):
    ecs = server.client()
    agents = [daemon("agent", "--server", server.url, env=server.variables()) for _ in range(2)]
    for agent in agents:
        agent.start()
    await_connected(ecs, 2)
    ecs.create_service(serviceName="web", taskDefinition=register(ecs, "web"), desiredCount=2)
    tasks = serving(ecs, "web", 2)
    assert [len(agent.containers()) for agent in agents] == [1, 1]

    leaving, staying = (task["containerInstanceArn"] for task in tasks)
    ecs.update_container_instances_state(containerInstances=[leaving], status="DRAINING")
    serving(ecs, "web", 2, lambda tasks: {t["containerInstanceArn"] for t in tasks} == {staying})
    wait_for(lambda: sorted(len(agent.containers()) for agent in agents) == [0, 2])


def test_either_side_can_restart_alone(daemon, server):
    ecs = server.client()
    agent = daemon("agent", env=server.variables()).start()
    await_connected(ecs, 1)
    register(ecs, "idle")
    kept, doomed = (reaches(ecs, run(ecs, "idle"), "RUNNING") for _ in range(2))

    assert server.stop() == 0
    server.start()
    await_connected(ecs, 1)

    agent.stop(signal.SIGKILL)
    await_connected(ecs, 0)
    assert ecs.run_task(taskDefinition="idle")["failures"][0]["reason"] == "AGENT"
    ecs.stop_task(task=doomed["taskArn"])
    assert "agent to connect" in describe(ecs, doomed["taskArn"])["containers"][0]["reason"]

    agent.start()
    assert reaches(ecs, doomed["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 0
    assert agent.containers() == runtime_ids([kept])
    assert len(hosts(ecs)) == 1
    assert agent.stop() == 0
    assert agent.containers() == runtime_ids([kept])


def test_ecs_config_names_the_cluster_and_reserves_resources(daemon, server, tmp_path):
    ecs = server.client()
    config = tmp_path / "ecs.config"
    config.write_text(f"ECS_CLUSTER=edge\nECS_BACKEND_HOST={server.url}\nECS_RESERVED_PORTS=[81]\n")
    keys = {name: value for name, value in server.variables().items() if "KEY" in name}
    agent = daemon("agent", "--config", str(config), env=keys)
    assert agent.launch().wait(30) == 1
    assert "cluster edge: ClusterNotFoundException" in agent.log.read_text()

    ecs.create_cluster(clusterName="edge")
    agent.start()
    arns = wait_for(lambda: ecs.list_container_instances(cluster="edge")["containerInstanceArns"])
    reply = ecs.describe_container_instances(cluster="edge", containerInstances=arns)
    resources = {
        each["name"]: each for each in reply["containerInstances"][0]["registeredResources"]
    }
    assert resources["PORTS"]["stringSetValue"] == ["81"]


def test_a_deregistered_host_is_let_go_and_can_join_again(daemon, server):
    ecs = server.client()
    agent = daemon("agent", env=server.variables()).start()
    await_connected(ecs, 1)
    old = hosts(ecs)[0]["containerInstanceArn"]
    task = reaches(ecs, run(ecs, register(ecs, "idle")), "RUNNING")
    ecs.deregister_container_instance(containerInstance=old, force=True)
    assert describe(ecs, task["taskArn"])["lastStatus"] == "STOPPED"
    wait_for(lambda: "this host was deregistered" in agent.log.read_text())
    assert agent.containers() == runtime_ids([task])

    agent.stop()
    agent.start()
    await_connected(ecs, 1)
    assert hosts(ecs)[0]["containerInstanceArn"] != old
    wait_for(lambda: not agent.containers())
