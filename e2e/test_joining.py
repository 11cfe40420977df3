"""Join tokens, and what a host's own key can do."""

import http.client
import json
import shutil
import signal
from urllib.parse import urlencode, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import wait_for
from identities import allow, denied, host_key, join_flags, keys, role, user
from steps import container, reaches, refused, register, runtime_id
from wire import Socket


def connected(ecs, count, cluster="default"):
    def check():
        arns = ecs.list_container_instances(cluster=cluster, filter="agentConnected == true")[
            "containerInstanceArns"
        ]
        return len(arns) == count and arns

    return wait_for(check)


def complaint(agent):
    assert agent.launch().wait(60) == 1
    return agent.log.read_text()


def signed_get(server, key, path):
    request = AWSRequest("GET", server.url + path)
    SigV4Auth(Credentials(*key.values()), "ecs", "us-east-1").add_auth(request)
    return dict(request.headers)


def socket_refusal(server, key, path):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    connection.request("GET", path, headers=signed_get(server, key, path))
    return json.loads(connection.getresponse().read())


def test_a_token_joins_only_as_often_as_long_and_where_it_says(daemon):
    server, other = daemon("server").with_tls().start(), daemon("server").with_tls().start()
    ecs = server.client()
    ecs.create_cluster(clusterName="prod")
    late, revoked = join_flags(server, "--ttl=1s"), join_flags(server)
    server.output("token", "rm", revoked[-1])
    flags = join_flags(server, "--cluster=prod", "--uses=2")
    assert "not the server that made" in complaint(
        daemon("agent", "--server", other.url, *flags[2:])
    )
    first = daemon("agent", *flags).start()
    connected(ecs, 1, "prod")
    assert json.loads(server.output("token", "ls", "--cluster=prod", "--json"))[0]["usesLeft"] == 1
    assert "for the cluster prod" in complaint(
        daemon("agent", *flags, env={"ECS_CLUSTER": "default"})
    )
    wait_for(lambda: server.output("token", "ls", "--json") == "[]\n")
    for dead in [flags, late, revoked]:
        assert "expired, is used up" in complaint(daemon("agent", *dead))
    assert "not made for homeport.group" in complaint(
        daemon("agent", *join_flags(server), "--group=g")
    )
    assert "incomplete" in complaint(daemon("agent", *flags[:3], flags[3][:-20]))

    # It needs no flag again, and the same command does no harm.
    for again in [[], flags]:
        first.stop()
        wait_for(
            lambda: (
                not ecs.list_container_instances(cluster="prod", filter="agentConnected == true")[
                    "containerInstanceArns"
                ]
            )
        )
        first.flags = again
        first.start()
        assert (
            connected(ecs, 1, "prod")
            == ecs.list_container_instances(cluster="prod")["containerInstanceArns"]
        )
    assert flags[3].split(".")[1] not in first.log.read_text() + server.log.read_text()


def test_a_key_rotates_outlives_a_restore_and_ends_with_its_host(daemon, tmp_path):
    server = daemon("server", "--host-key-life=1s").start()
    ecs, agent = server.client(), daemon("agent", *join_flags(server)).start()
    wait_for(lambda: ecs.list_clusters()["clusterArns"])
    (instance,) = connected(ecs, 1)
    server.stop()
    shutil.copytree(server.data, tmp_path / "backup")
    server.start()
    first, seen = host_key(agent), set()
    wait_for(lambda: seen.add(host_key(agent)["aws_secret_access_key"]) or len(seen) > 4)
    with refused("InvalidSignatureException"):
        server.client(**first).discover_poll_endpoint()

    server.stop()
    shutil.rmtree(server.data)
    shutil.copytree(tmp_path / "backup", server.data)
    server.start()
    assert connected(ecs, 1) == [instance]

    ecs.deregister_container_instance(containerInstance=instance)
    wait_for(lambda: "was deregistered" in agent.log.read_text())
    with refused("UnrecognizedClientException"):
        server.client(**host_key(agent)).discover_poll_endpoint()
    agent.stop()
    agent.flags = []
    assert "revoked" in complaint(agent)
    agent.flags = join_flags(server)
    agent.start()
    assert connected(ecs, 1) != [instance]


def test_a_host_with_the_root_key_moves_to_its_own_and_keeps_its_tasks(daemon):
    server = daemon("server").start()
    ecs, agent = server.client(), daemon("agent", env=server.variables()).start()
    wait_for(lambda: ecs.list_clusters()["clusterArns"])
    (instance,) = connected(ecs, 1)
    task = ecs.run_task(taskDefinition=register(ecs, "web"))["tasks"][0]["taskArn"]
    running = {runtime_id(reaches(ecs, task, "RUNNING"))}
    agent.stop()
    agent.flags = join_flags(server)
    assert "token create --host" in complaint(agent)
    agent.flags = join_flags(server, f"--host={instance}")
    agent.start()
    assert (connected(ecs, 1), agent.containers()) == ([instance], running)
    ecs.stop_task(task=task)
    reaches(ecs, task, "STOPPED")


def test_one_host_cannot_act_as_another(daemon):
    server = daemon("server").start()
    ecs = server.client()
    ecs.create_cluster(clusterName="default")
    victim = daemon("agent", *join_flags(server)).start()
    (instance,) = connected(ecs, 1)
    arn = server.output("secret", "set", "db", "--role=reader", input="hush").strip()
    secrets = [{"name": "DB", "valueFrom": arn}]
    roles = {"executionRoleArn": "reader", "taskRoleArn": role(server, "app")}
    definition = register(ecs, "web", container(secrets=secrets), networkMode="host", **roles)
    task = ecs.run_task(taskDefinition=definition, enableExecuteCommand=True)["tasks"][0]["taskArn"]
    reaches(ecs, task, "RUNNING")

    # As Amazon's agent would: the token itself is the key.
    made = json.loads(server.output("token", "create", "--json"))
    key = keys(made | {"token": None})
    theirs, own = server.client(**key), server.client("homeport", **key)
    registered = theirs.register_container_instance(containerInstanceArn=instance)
    itself = registered["containerInstance"]["containerInstanceArn"]
    assert itself != instance

    def command_path(arn):
        return "/acs/ws?" + urlencode({"clusterArn": "default", "containerInstanceArn": arn})

    channel = Socket.connect(
        urlsplit(server.url).netloc,
        command_path(itself),
        signed_get(server, key, command_path(itself)),
    )
    assert channel.receive("TaskManifestMessage")["message"]["tasks"] == []
    report = {"messageId": "1", "change": {"task": task, "status": "STOPPED"}}
    channel.send({"type": "HomeportReport", "message": report})
    channel.receive("HomeportReportAck")

    telemetry = "/tcs/ws?" + urlencode({"cluster": "default", "containerInstance": instance})
    powerful = user(server, "ops", allow(["ecs:*", "homeport:*"]))
    for caller in [key, powerful]:
        for path in [command_path(instance), telemetry]:
            assert list(socket_refusal(server, caller, path)) == ["AccessDeniedException"]
        with denied(task):
            server.client(**caller).submit_task_state_change(task=task, status="STOPPED")
        with denied(task):
            server.client("homeport", **caller).resolve_task_secrets(cluster="default", task=task)
        with denied(task):
            server.client("homeport", **caller).submit_task_logs(
                cluster="default", task=task, container="app"
            )
    for attempt in [
        lambda: theirs.describe_tasks(tasks=[task]),
        lambda: theirs.stop_task(task=task),
        lambda: theirs.run_task(taskDefinition=definition),
        lambda: theirs.list_tags_for_resource(resourceArn=task),
        lambda: theirs.execute_command(task=task, command="sh", interactive=True),
        lambda: theirs.update_container_instances_state(
            containerInstances=[instance], status="DRAINING"
        ),
        lambda: theirs.update_container_instances_state(
            containerInstances=[itself], status="ACTIVE"
        ),
        lambda: own.start_exec_session(task=task, command=["sh"]),
        lambda: own.join_cluster(accessKeyId="HPHK" + "A" * 16, secretAccessKey="s" * 32),
        lambda: server.client("secretsmanager", **key).get_secret_value(SecretId="db"),
        lambda: server.client("homeport", **host_key(victim)).submit_task_logs(
            cluster="default", task=task, container="app", logGroupName="other", createGroup=True
        ),
    ]:
        with denied():
            attempt()

    # While the task's own agent is slow, no other can answer for it.
    session = ecs.execute_command(task=task, command="sh", interactive=True)["session"]
    victim.process.send_signal(signal.SIGSTOP)
    client = Socket.connect(urlsplit(server.url).netloc, "/exec", {})
    client.send({"TokenValue": session["tokenValue"]})
    path = f"/exec/{session['sessionId']}/agent"
    wait_for(lambda: "AccessDeniedException" in socket_refusal(server, key, path), 10)
    victim.process.send_signal(signal.SIGCONT)
    assert reaches(ecs, task, "RUNNING")
