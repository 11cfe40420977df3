"""awsvpc tasks on three hosts, behind a gateway."""

import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from balancers import Load, Vpc, rule
from harness import IMAGE, free_port, http_get, wait_for
from identities import ACCOUNT, allow, document
from steps import awslogs, container, reaches, register, run, runtime_id, serving
from vpc_site import FARGATE, SITE, address, behind_balancer, fetch, install, on_host, shell, web


@pytest.fixture
def installation(site, daemon):
    return install(site, daemon)


def test_a_fargate_service_answers_through_a_balancer_and_loses_no_request(site, installation):
    server, ecs = installation, installation.client()
    server.client("ssm").put_parameter(Name="word", Value="hush", Type="SecureString")
    server.client("logs").create_log_group(logGroupName="web")
    own = {"environment": [], "secrets": [{"name": "WORD", "valueFrom": "word"}]}
    settings = FARGATE | {"executionRoleArn": f"arn:aws:iam::{ACCOUNT}:role/ecsTaskExecutionRole"}
    reading = document(allow("ssm:GetParameters"))
    server.client("iam").put_role_policy(
        RoleName="ecsTaskExecutionRole", PolicyName="secrets", PolicyDocument=reading
    )
    first = register(ecs, "web", web(**own, logConfiguration=awslogs("web")), **settings)
    balancer = behind_balancer(ecs, Vpc(server, "web"), first, desiredCount=2, launchType="FARGATE")
    assert balancer.answers()[1] == "hush\n"
    old = serving(ecs, "web", 2)
    assert {task["launchType"] for task in old} == {"FARGATE"}
    assert len({address(task) for task in old}) == 2
    wait_for(lambda: server.client("logs").filter_log_events(logGroupName="web")["events"])

    with Load(balancer) as load:
        second = register(ecs, "web", web("two"), **settings)
        ecs.update_service(service="web", taskDefinition=second)
        for task in old:
            reaches(ecs, task["taskArn"], "STOPPED")
        load.has_lost_nothing()
        assert balancer.ask()[1] == "two\n"

        stopped, other = serving(ecs, "web", 2)
        ecs.stop_task(task=stopped["taskArn"])
        reaches(ecs, stopped["taskArn"], "STOPPED")
        load.has_lost_nothing()

        # As on AWS, a Fargate task does not name its host.
        runs = [host.has(runtime_id(other)) for host in site.hosts]
        where = f"attribute:number == {runs.index(True)}"
        drained = ecs.list_container_instances(filter=where)["containerInstanceArns"]
        ecs.update_container_instances_state(containerInstances=drained, status="DRAINING")
        reaches(ecs, other["taskArn"], "STOPPED")
        load.has_lost_nothing()

        for each in [server, *server.agents]:
            each.stop(signal.SIGKILL)
            load.has_lost_nothing()
            each.start()
            load.has_lost_nothing()

    server.stop()
    server.gateway.stop()
    server.gateway.start()
    assert balancer.answers()[1] == "two\n"


def test_tasks_meet_by_name_where_a_rule_allows_and_vpcs_stay_apart(site, installation):
    server, ecs = installation, installation.client()
    one, two = Vpc(server, "one"), Vpc(server, "two")
    callers = one.group("callers")
    database = one.group("database", 80, callers)
    names = server.client("servicediscovery")
    operation = names.create_private_dns_namespace(Name="shop.internal", Vpc=one.id)["OperationId"]
    namespace = names.get_operation(OperationId=operation)["Operation"]["Targets"]["NAMESPACE"]
    records = {"DnsRecords": [{"Type": "A", "TTL": 1}]}
    registry = names.create_service(Name="db", NamespaceId=namespace, DnsConfig=records)
    ecs.create_service(
        serviceName="db",
        taskDefinition=register(ecs, "db", web("rows"), networkMode="awsvpc"),
        desiredCount=1,
        networkConfiguration=one.configuration(database),
        serviceRegistries=[{"registryArn": registry["Service"]["Arn"]}],
        placementConstraints=on_host(0),
    )
    (db,) = serving(ecs, "db", 1)
    idle = register(ecs, "idle", networkMode="awsvpc")

    def caller(vpc, group):
        settings = {"networkConfiguration": vpc.configuration(group)}
        task = reaches(ecs, run(ecs, idle, placementConstraints=on_host(1), **settings), "RUNNING")
        return lambda host: shell(site, task)(fetch(host))

    allowed, stranger = caller(one, callers), caller(one, one.group("strangers"))
    wait_for(lambda: allowed("db.shop.internal") == "rows\n")
    assert stranger(address(db)) == ""
    one.ec2.revoke_security_group_ingress(**rule(database, 80, callers))
    wait_for(lambda: allowed(address(db)) == "")
    one.ec2.authorize_security_group_ingress(**rule(database, 80))
    wait_for(lambda: stranger(address(db)) == "rows\n")
    foreign = caller(two, two.group("callers"))
    assert (foreign(address(db)), foreign("db.shop.internal")) == ("", "")

    balancers = {
        vpc.name: behind_balancer(
            ecs, vpc, register(ecs, vpc.name, web(vpc.name), networkMode="awsvpc"), 8080
        )
        for vpc in [one, two]
    }
    for name, balancer in balancers.items():
        assert balancer.answers()[1] == f"{name}\n"


def test_tasks_that_come_and_go_leave_nothing_though_the_agent_is_killed(site, installation):
    ecs, vpc = installation.client(), Vpc(installation, "churn")
    host, agent = site.hosts[0], installation.agents[0]

    def traces():
        commands = ["ip -brief link", "ip -brief address", "ip rule", "nft list tables"]
        shown = [subprocess.check_output([*host.wrapper, *each.split()]) for each in commands]
        return shown, subprocess.check_output([*host.wrapper, "iptables", "-S"]), own_namespaces()

    def own_namespaces():
        """Their names are shared by the machine, so those of other tests must not count."""
        links = subprocess.check_output([*host.wrapper, "ip", "-brief", "link"], text=True)
        marks.update(re.findall(r"^hv(.{6})", links, re.MULTILINE))
        return [path for mark in marks for path in Path("/run/netns").glob(f"homeport-{mark}-*")]

    marks = set()
    before = traces()
    brief = register(ecs, "brief", container("true"), networkMode="awsvpc")
    settings = {"networkConfiguration": vpc.configuration(vpc.group("any")), "count": 4}
    for _ in range(3):
        tasks = ecs.run_task(taskDefinition=brief, placementConstraints=on_host(0), **settings)
        wait_for(own_namespaces)
        agent.stop(signal.SIGKILL)
        agent.start()
        for task in tasks["tasks"]:
            assert reaches(ecs, task["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 0
    wait_for(lambda: traces() == before)


def test_compose_services_and_service_connect_clients_call_by_name(site, installation, tmp_path):
    server, ecs = installation, installation.client()

    def fetches(task, url):
        return shell(site, task)(fetch(url)).strip()

    port = free_port()
    command = ["sh", "-c", SITE.replace("$", "$$")]
    one = {"image": IMAGE, "command": command, "environment": {"WORD": "rows"}}
    services = {"db": one, "front": one | {"depends_on": ["db"], "ports": [f"{port}:80"]}}
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": services}))
    server.output("deploy", file)
    wait_for(lambda: fetches(serving(ecs, "front", 1)[0], "db") == "rows")
    assert http_get(f"http://127.0.0.1:{port}/") == (200, "rows\n")

    vpc = Vpc(server, "mesh")
    server.client("servicediscovery").create_http_namespace(Name="mesh")
    named = web("meshed", portMappings=[{"containerPort": 80, "name": "http"}])
    offer = {"portName": "http", "clientAliases": [{"dnsName": "api", "port": 8000}]}
    ecs.create_service(
        serviceName="api",
        taskDefinition=register(ecs, "api", named, networkMode="awsvpc"),
        desiredCount=2,
        networkConfiguration=vpc.configuration(vpc.group("api", 80)),
        serviceConnectConfiguration={"enabled": True, "namespace": "mesh", "services": [offer]},
    )
    for task in serving(ecs, "api", 2):
        wait_for(lambda task=task: fetches(task, "api:8000") == "meshed")


def test_a_fargate_service_is_released_in_steps_and_loses_no_request(installation, tmp_path):
    def deploy(word, *flags):
        path = tmp_path / "web.json"
        path.write_text(
            json.dumps({"family": "web", "containerDefinitions": [web(word)]} | FARGATE)
        )
        return installation.output("deploy", path, f"--publish={port}:80", *flags)

    port, answers = free_port(), []
    deploy("one")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(deploy, "two", "--linear=50", "--bake=0m")
        wait_for(lambda: answers.append(http_get(f"http://127.0.0.1:{port}/")) or second.done())
    assert "now has 50% of the traffic" in second.result()
    assert set(answers) == {(200, "one\n"), (200, "two\n")}
    assert answers[-1] == (200, "two\n")
