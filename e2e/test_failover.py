"""Several servers on PostgreSQL."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from database import give_keys, leader, metric
from harness import docker_events, free_port, http_get, wait_for
from identities import join_flags
from steps import (
    container,
    definition_file,
    reaches,
    refused,
    register,
    run,
    runtime_ids,
    send,
    service,
    serving,
    signed,
    started,
    task_id,
)


def states(server):
    found = json.loads(server.output("status", "--servers", "--json"))["servers"]
    return {each["url"]: each["status"] for each in found}


def joined(daemon, all):
    wait_for(lambda: len(states(all[0])) == len(all))
    agent = daemon("agent", *join_flags(all[0])).start()
    wait_for(lambda: "is connected" in agent.log.read_text())
    return agent


def clusters(ecs):
    return [arn.split("/")[1] for arn in ecs.list_clusters()["clusterArns"]]


def answers(call):
    try:
        return [call()]
    except ClientError as error:
        if error.response["Error"]["Code"] != "ServerException":
            raise


def test_a_task_that_one_server_ran_is_known_to_the_next_at_once(servers):
    all = servers(3)
    clients = [each.client() for each in all]
    definition = register(clients[2], "job", container(memory=4))
    with all[0].fleet("--hosts=10"):
        for number in range(1000):
            task = run(clients[number % 3], definition)
            assert clients[(number + 1) % 3].describe_tasks(tasks=[task])["failures"] == []
    assert metric(all[1], "forwarded_requests_total") > 600


def test_a_frozen_leader_commits_nothing_and_serves_no_stale_read(servers, postgres, name):
    old, new = servers(2)
    early, ecs = old.client(), new.client()
    early.create_cluster(clusterName="before")
    old.process.send_signal(signal.SIGSTOP)
    leader([new])
    ecs.create_cluster(clusterName="after")
    with ThreadPoolExecutor() as pool:
        # They wait in its sockets, and are the first that it sees.
        read = pool.submit(clusters, early)
        write = pool.submit(old.client().create_cluster, clusterName="late")
        sockets = ["ss", "-Htn", f"sport = :{old.url.rsplit(':', 1)[1]}"]
        queues = lambda: [it.split()[1] for it in subprocess.check_output(sockets).splitlines()]
        wait_for(lambda: sum(int(each) > 0 for each in queues()) >= 2)
        old.process.send_signal(signal.SIGCONT)
        assert {"before", "after"} <= set(read.result())
        write.result()
    assert sorted(clusters(ecs)) == ["after", "before", "late"]
    epochs = postgres.sql("SELECT epoch FROM homeport.commits ORDER BY revision", name).split()
    assert (epochs, len(set(epochs))) == (sorted(epochs), 2)
    wait_for(lambda: states(old) == {new.url: "LEADER", old.url: "STANDBY"})


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_deployment_finishes_across_a_failover(servers, daemon, tmp_path, how):
    all = servers(3, "--settle=1s", env={"HOMEPORT_TLS": "true"})
    agent, ecs = joined(daemon, all), all[1].client()
    env = all[1].env | all[1].variables() | {"AWS_ENDPOINT_URL": ",".join(it.url for it in all)}
    file = definition_file(tmp_path, "web")
    all[1].output("deploy", file, "--count=3", "--min-uptime=0s", env=env)
    bystander = started(ecs, "bystander")
    slow = {"maximumPercent": 134, "minimumHealthyPercent": 100}
    ecs.update_service(service="web", deploymentConfiguration=slow)
    began, old = time.time(), runtime_ids(serving(ecs, "web", 3))

    definition_file(tmp_path, "web", container(memory=17))
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(all[1].output, "deploy", file, "--min-uptime=0s", env=env)
        wait_for(lambda: len(agent.containers("--all")) > 4)
        assert len(service(ecs, "web")["deployments"]) == 2
        all[0].process.send_signal(how)
        deploy.result()
    new = runtime_ids(serving(ecs, "web", 3))
    wait_for(lambda: agent.containers() == new | runtime_ids([bystander]))
    own = f"--filter=label=homeport.agent={agent.identity()['id']}"
    for event, expected in [("start", new), ("die", old)]:
        found = docker_events(began, own, f"--filter=event={event}")
        assert sorted(each["Actor"]["ID"] for each in found) == sorted(expected)
    all[0].process.send_signal(signal.SIGCONT)


def test_sockets_logs_and_the_callers_address_go_through_a_standby(servers, daemon):
    first, second = servers(2, env={"HOMEPORT_TLS": "true"})
    flags = join_flags(first)
    agent = daemon("agent", "--server", second.url, *flags[2:]).start()
    wait_for(lambda: "is connected" in agent.log.read_text())
    task = task_id(started(second.client(), "talker", container("echo hello; exec sleep 999")))
    assert second.output("exec", task, "cat", input="through") == "through"
    wait_for(lambda: "hello" in second.output("logs", task))

    source = ["curl", "-sS", "--interface", "127.0.0.9", "--cacert", first.data / "server/ca.pem"]
    assert b"Token" in subprocess.check_output([*source, "-d{}", second.url])
    forged = json.dumps({"token": "", "hops": 1, "origin": {"is_tls": True, "url": ""}})
    reply = subprocess.check_output([*source, f"-Hx-homeport-forwarded: {forged}", first.url])
    assert b"unavailable" in reply
    assert first.stop() == 0
    first.data.rename(first.data.with_name("gone"))
    assert "127.0.0.9" in second.output("audit", "--denied")
    assert "hello" in second.output("logs", task)


def test_a_handover_fails_no_request(servers):
    all = servers(3)
    ecs, made = all[2].client(), []
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(lambda: wait_for(lambda: len(made) > 5) and all[0].stop())
        while not stopped.done():
            made.append(ecs.create_cluster(clusterName=f"c{len(made)}")["cluster"]["clusterName"])
    assert (stopped.result(), sorted(clusters(ecs))) == (0, sorted(made))
    wait_for(lambda: all[0].url not in states(all[2]))


@pytest.mark.parametrize("is_silent", [False, True])
def test_tasks_and_traffic_outlast_the_database(servers, daemon, postgres, tmp_path, is_silent):
    all, port = servers(2), free_port()
    agent, urls = joined(daemon, all), ",".join(it.url for it in all)
    daemon("gateway", f"--server={urls}", env=all[0].variables()).start()
    script = "mkdir -p /www; echo up > /www/index.html; exec httpd -f -p 80 -h /www"
    own = container(script, portMappings=[{"containerPort": 80}], stopTimeout=1)
    file = definition_file(tmp_path, "web", own)
    all[1].output("deploy", file, f"--publish={port}:80")
    before, clients = agent.containers(), [each.client() for each in all]

    def check_outage():
        wait_for(
            lambda: not any(metric(it, "store_reachable") or metric(it, "leader") for it in all)
        )
        for server in all:
            status, reply = send(server, b"{}", signed(server, b"{}"))
            assert (status, reply["__type"]) == (503, "ServerException")
            assert "database" in reply["message"]
            assert [http_get(f"{server.url}/{it}")[0] for it in ("healthz", "readyz")] == [200, 503]
        with refused("ServerException", "database", status=503):
            all[1].client("ec2").describe_vpcs()
        assert http_get(f"http://127.0.0.1:{port}/") == (200, "up\n")

    if is_silent:
        with postgres.frozen():
            check_outage()
    else:
        postgres.stop(signal.SIGQUIT)
        try:
            check_outage()
        finally:
            postgres.start()
    for ecs in clients:
        wait_for(lambda ecs=ecs: answers(lambda: ecs.create_cluster(clusterName="back")))
    all[0].output("scale", "web", "1")
    wait_for(lambda: metric(leader(all), "connected_agents"))
    assert agent.containers() == before == runtime_ids(serving(clients[0], "web", 1))


def test_a_standby_that_cannot_lead_forwards_and_says_why(servers, postgres, name):
    first, second = servers(2)
    key = second.data / "server/sealing.key"
    right = key.read_text()
    key.write_text("A" * 43 + "=")
    wait_for(lambda: states(second).get(second.url) == "UNFIT")
    assert "is not the one that this store was sealed with" in second.output("status", "--servers")
    assert metric(second, "can_lead") == 0
    assert "other servers" in first.command("sealing-key", "rotate").stderr

    # A rotation, as the manual has it.
    second.output("secret", "set", "db", input="kept")
    key.write_text("A" * 43 + "=\n" + right)
    first.stop()
    leader([second])
    key.write_text("A" * 43 + "=")
    second.stop()
    secrets = second.start().client("secretsmanager")
    assert secrets.get_secret_value(SecretId="db")["SecretString"] == "kept"

    # A newer server has migrated the tables.
    postgres.sql("UPDATE homeport.head SET format = 99", name)
    wait_for(lambda: "use a newer Homeport" in second.log.read_text())
    assert metric(second, "leader") == 0


def test_up_can_be_a_standby_and_a_server_with_other_keys_is_pointed_out(servers, daemon):
    (first,) = servers(1)
    up = give_keys(first, daemon("up", *first.flags)).start()
    assert up.output("run", container()["image"], "echo", "hi").endswith("hi\n")
    stranger = give_keys(first, daemon("server", *first.flags))
    (stranger.data / "server/root-key.json").unlink()
    stranger.start()
    wait_for(lambda: "different root key" in first.output("status", "--servers"))


def test_run_task_waits_for_hosts_to_find_the_new_leader(servers, daemon):
    all = servers(2)
    agent, ecs = joined(daemon, all), all[1].client()
    definition = register(ecs, "job")
    agent.process.send_signal(signal.SIGSTOP)
    all[0].stop(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        task = pool.submit(lambda: leader(all) and run(ecs, definition))
        leader(all).client().list_clusters()
        agent.process.send_signal(signal.SIGCONT)
    reaches(ecs, task.result(), "RUNNING")
