"""The load balancer of `up`, before bridge tasks."""

import socket
from concurrent.futures import ThreadPoolExecutor

from balancers import Vpc, forward
from harness import free_port, http_get, wait_for
from steps import WEB, container, definition_file, reaches, refused, register, serving
from vpc_site import SITE


def exchange(balancer, request):
    """The statuses that come before the gateway closes the connection."""
    with socket.create_connection(("127.0.0.1", balancer.port), timeout=10) as connection:
        connection.sendall(request.format(host=f"Host: {balancer.name}").encode())
        return [int(line.split()[1]) for line in connection.makefile() if line[:5] == "HTTP/"]


def bridged(up, ecs, name, protocol="HTTP"):
    vpc = Vpc(up, name)
    targets = vpc.target_group(name, 80, "instance", protocol)
    balancer = vpc.balancer(targets, protocol=protocol)
    own = container(WEB.format(8080), portMappings=[{"containerPort": 8080}])
    ecs.create_service(
        serviceName=name,
        taskDefinition=register(ecs, name, own),
        desiredCount=2,
        loadBalancers=[{"targetGroupArn": targets, "containerName": "app", "containerPort": 8080}],
    )
    wait_for(
        lambda: (
            len({text for code, text, _ in [balancer.ask(), balancer.ask()] if code == 200}) == 2
        )
    )
    return vpc, balancer


def test_tcp_connections_take_turns_among_dynamic_ports(up, ecs, name):
    vpc, balancer = bridged(up, ecs, name, "TCP")
    assert len({balancer.ask()[1] for _ in range(6)}) == 2

    tag = {"Key": "homeport:address", "Value": "127.0.0.2"}
    (other,) = vpc.elb.create_load_balancer(
        Name=f"{name}0", Subnets=[vpc.subnet], Type="network", Tags=[tag]
    )["LoadBalancers"]
    targets = vpc.target_group(f"{name}0", 80, protocol="TCP")
    settings = {"Protocol": "TCP", "Port": balancer.port, "DefaultActions": forward(targets)}
    vpc.elb.create_listener(LoadBalancerArn=other["LoadBalancerArn"], **settings)
    with refused("InvalidConfigurationRequest", f"Port {balancer.port} is in use"):
        vpc.elb.remove_tags(ResourceArns=[other["LoadBalancerArn"]], TagKeys=[tag["Key"]])
    absent = {"TargetGroupArn": targets, "Targets": [{"Id": "10.0.1.9"}]}
    vpc.elb.get_waiter("target_deregistered").wait(**absent, WaiterConfig={"MaxAttempts": 1})
    ecs.delete_service(service=name, force=True)


def test_rules_choose_and_doubtful_requests_are_refused(up, ecs, name):
    vpc, balancer = bridged(up, ecs, name)
    fixed = {"StatusCode": "418", "ContentType": "text/plain", "MessageBody": "tea"}
    tea = [{"Type": "fixed-response", "FixedResponseConfig": fixed}]
    moved = [{"Type": "redirect", "RedirectConfig": {"Path": "/new", "StatusCode": "HTTP_301"}}]
    header = {"HttpHeaderConfig": {"HttpHeaderName": "Drink", "Values": ["t?a"]}}
    query = {"QueryStringConfig": {"Values": [{"Key": "drink", "Value": "tea"}]}}
    rules = [
        ({"Field": "path-pattern", "Values": ["/old/*"]}, moved),
        ({"Field": "http-header"} | header, tea),
        ({"Field": "query-string"} | query, tea),
        ({"Field": "http-request-method", "HttpRequestMethodConfig": {"Values": ["BREW"]}}, tea),
        ({"Field": "path-pattern", "Values": ["/none"]}, forward(vpc.target_group(f"{name}0", 80))),
    ]
    for priority, (condition, actions) in enumerate(rules, 1):
        settings = {"Priority": priority, "Conditions": [condition], "Actions": actions}
        vpc.elb.create_rule(ListenerArn=balancer.listener, **settings)
    with refused("PriorityInUse"):
        vpc.elb.create_rule(ListenerArn=balancer.listener, **settings)
    balancer.answers(503, "/none")
    status, _, headers = balancer.ask("/old/a?b=c")
    assert (status, headers["Location"]) == (301, f"http://{balancer.name}:{balancer.port}/new?b=c")
    for reply in [
        balancer.ask(Drink="TEA"),
        balancer.ask("/?drink=tea"),
        balancer.ask("/", "BREW"),
    ]:
        assert reply[:2] == (418, "tea")
    assert balancer.ask("/?drink=water")[0] == 200
    assert [balancer.ask(path)[0] for path in ["//%6fld/a", "/old/..%2fa"]] == [301, 400]

    start = "POST / HTTP/1.1\r\n{host}\r\n"
    for rest, status in [
        ("Connection: close\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
        ("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        ("A: b\r\n" * 500 + "\r\n", 431),
    ]:
        assert exchange(balancer, start + rest) == [status], rest[:60]
    both = "GET / HTTP/1.1\r\n{host}\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert exchange(balancer, both + "0\r\n\r\nGET / HTTP/1.1\r\n{host}\r\n\r\n") == [400]
    ecs.delete_service(service=name, force=True)


def test_a_subnet_of_another_installation_is_answered_with_the_local_ones(up, ecs, name):
    local = up.client("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
    with refused("InvalidParameterException", "subnet-0abc1234", local):
        ecs.run_task(
            taskDefinition=register(ecs, name, networkMode="awsvpc"),
            networkConfiguration={"awsvpcConfiguration": {"subnets": ["subnet-0abc1234"]}},
        )


def test_deploy_publishes_a_service_and_prints_its_address(up, ecs, name, tmp_path):
    port, own = free_port(), container(WEB.format(8080), portMappings=[{"containerPort": 8080}])
    printed = up.output("deploy", definition_file(tmp_path, name, own), f"--publish={port}:8080")
    assert f":{port}" in printed
    assert http_get(f"http://127.0.0.1:{port}/")[0] == 200
    assert "healthy" in up.output("explain", name)

    (old,) = serving(ecs, name, 1)
    moved = container(SITE.replace("-p 80", "-p 9090"), portMappings=[{"containerPort": 9090}])
    statuses, command = set(), ["deploy", definition_file(tmp_path, name, moved)]
    with ThreadPoolExecutor() as pool:
        deployed = pool.submit(up.output, *command, f"--publish={port}:9090")
        wait_for(lambda: statuses.add(http_get(f"http://127.0.0.1:{port}/")[0]) or deployed.done())
        deployed.result()
    reaches(ecs, old["taskArn"], "STOPPED")
    assert statuses == {200}
    ecs.delete_service(service=name, force=True)
