"""What a VPC lets through, what it keeps out, and whose its addresses are."""

import http.server
import json
import socket
import socketserver
import subprocess
import threading

from balancers import Load, Vpc, rule
from harness import wait_for
from steps import describe, reaches, register, run, serving
from testhost import Site, ip
from vpc_site import (
    FARGATE,
    address,
    behind_balancer,
    fetch,
    install,
    on_host,
    shell,
    web,
    web_task,
)

EVERYTHING = [{"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]


class Who(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.client_address[0]}".encode())


class Oracle(socketserver.BaseRequestHandler):
    """A resolver to which every name is 192.0.2.7."""

    def handle(self):
        query, port = self.request
        question = query[12 : query.index(0, 12) + 5]
        answer = bytes.fromhex("c00c 0001 0001 00000001 0004 c0000207")
        head = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        port.sendto(head + question + answer, self.client_address)


def test_a_task_goes_out_as_its_host_until_egress_is_revoked(site, daemon):
    server = install(site, daemon)
    ecs, vpc = server.client(), Vpc(server, "out")
    group = vpc.group("any", 80)
    first, second = (web_task(ecs, vpc, group, host) for host in [0, 1])
    one, two = shell(site, first), shell(site, second)
    two("head -c 3000000 /dev/zero > /www/large")
    wait_for(lambda: one(fetch(f"{address(second)}/large") + " | wc -c") == "3000000\n")
    assert one("cat /sys/class/net/eth0/mtu") == "1450\n"

    with socketserver.UDPServer((Site.ADDRESS, 53), Oracle) as resolver:
        threading.Thread(target=resolver.serve_forever, daemon=True).start()
        assert "192.0.2.7" in one("nslookup -type=a example.test")
        resolver.shutdown()
    listening = subprocess.check_output([*site.hosts[0].wrapper, "ss", "-Hlntu", "sport = 53"])
    assert listening == b""

    with http.server.HTTPServer((Site.ADDRESS, 0), Who) as outside:
        threading.Thread(target=outside.serve_forever, daemon=True).start()
        asking = fetch(f"{Site.ADDRESS}:{outside.server_port}")
        assert one(asking) == "10.77.0.2"
        vpc.ec2.revoke_security_group_egress(GroupId=group, IpPermissions=EVERYTHING)
        wait_for(lambda: one(asking) == "")
        assert one(fetch(address(second))) == ""
        vpc.ec2.authorize_security_group_egress(**rule(group, 80, group))
        wait_for(lambda: one(fetch(address(second))) == "here\n")
        assert one(asking) == ""
        outside.shutdown()


def test_no_packet_comes_from_a_borrowed_address_or_a_strange_machine(site, daemon):
    server = install(site, daemon)
    ecs, vpc = server.client(), Vpc(server, "guarded")
    group = vpc.group("open")
    vpc.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=EVERYTHING)
    powers = {"linuxParameters": {"capabilities": {"add": ["NET_ADMIN"]}}}
    tasks = [web_task(ecs, vpc, group, host, **powers) for host in [0, 1, 2]]
    sender, receiver = shell(site, tasks[0]), shell(site, tasks[1])
    own, to, borrowed = map(address, tasks)

    def echoes():
        names, counts = (
            line.split() for line in receiver("grep Icmp: /proc/net/snmp").splitlines()
        )
        return int(counts[names.index("InEchos")])

    wait_for(lambda: "1 packets received" in sender(f"ping -c1 -W1 {to}"))
    before = echoes()
    sender(f"ip address add {borrowed}/32 dev eth0")
    assert "1 packets transmitted, 0" in sender(f"ping -c1 -W1 -I {borrowed} {to}")
    assert "1 packets received" in sender(f"ping -c1 -W5 -I {own} {to}")
    assert echoes() == before + 1

    # A datagram that is not VXLAN is counted if it reaches the socket.
    def datagrams():
        lines = subprocess.check_output([*site.hosts[1].wrapper, "grep", "Udp:", "/proc/net/snmp"])
        return int(lines.splitlines()[1].split()[1])

    before = datagrams()
    ip("address add 10.77.0.99/24 dev switch")
    for wrapper, source in [([], "10.77.0.99")] * 5 + [(site.hosts[2].wrapper, "10.77.0.4")]:
        send = f"import socket; s = socket.socket(type={socket.SOCK_DGRAM.value});"
        send += f"s.bind(({source!r}, 0)); s.sendto(bytes(64), ('10.77.0.3', 4789))"
        subprocess.run([*wrapper, "python3", "-c", send], check=True)
    assert wait_for(lambda: datagrams() - before) == 1


def test_a_full_subnet_is_named_and_a_lost_task_keeps_its_address(site, daemon):
    server = install(site, daemon, "--lost-after=3s")
    server.gateway.stop()
    ecs, vpc = server.client(), Vpc(server, "small", subnet="10.0.1.0/28")
    network = {"networkConfiguration": vpc.configuration(vpc.group("any", 80))}
    definition = register(ecs, "small", web("here"), networkMode="awsvpc")
    elsewhere = [{"type": "memberOf", "expression": "attribute:number != 0"}]
    cut_off = reaches(
        ecs, run(ecs, definition, placementConstraints=on_host(0), **network), "RUNNING"
    )
    others = ecs.run_task(
        taskDefinition=definition, count=10, placementConstraints=elsewhere, **network
    )["tasks"]
    held = {address(reaches(ecs, task["taskArn"], "RUNNING")) for task in others}
    assert len(held | {address(cut_off)}) == 11

    def another():
        return describe(ecs, run(ecs, definition, placementConstraints=elsewhere, **network))

    assert f"no free address in {vpc.subnet}" in another()["stoppedReason"]
    site.plug(site.hosts[0], False)
    try:
        ecs.stop_task(task=cut_off["taskArn"])
        host = {"containerInstances": [cut_off["containerInstanceArn"]]}
        wait_for(
            lambda: (
                not ecs.describe_container_instances(**host)["containerInstances"][0][
                    "agentConnected"
                ]
            )
        )
        assert "no free address" in another()["stoppedReason"]
    finally:
        site.plug(site.hosts[0], True)
    reaches(ecs, cut_off["taskArn"], "STOPPED")
    heir = reaches(ecs, another()["taskArn"], "RUNNING")
    assert address(heir) == address(cut_off)
    wait_for(
        lambda: shell(site, describe(ecs, others[0]["taskArn"]))(fetch(address(heir))) == "here\n"
    )


def test_a_spot_service_is_served_by_two_gateways_and_found_by_srv(site, daemon):
    server = install(site, daemon)
    ecs, vpc, names = server.client(), Vpc(server, "spot"), server.client("servicediscovery")
    keys = json.loads(server.output("user", "create", "edge", "--gateway", "--json"))
    flags = [f"--overlay-address={Site.ADDRESS}", "--gateway-overlay-port=4791"]
    env = server.gateway.env | keys | {"HOMEPORT_GATEWAY_ADDRESS": "127.0.0.2"}
    del env["HOMEPORT_DATA_DIR"]
    daemon("gateway", *flags, env=env).start()
    names.create_private_dns_namespace(Name="spot.internal", Vpc=vpc.id)
    (namespace,) = names.list_namespaces()["Namespaces"]
    records = {"DnsRecords": [{"Type": "SRV", "TTL": 1}]}
    registry = names.create_service(Name="web", NamespaceId=namespace["Id"], DnsConfig=records)
    ecs.put_cluster_capacity_providers(
        cluster="default", capacityProviders=["FARGATE_SPOT"], defaultCapacityProviderStrategy=[]
    )
    balancer = behind_balancer(
        ecs,
        vpc,
        register(ecs, "spot", web("cheap"), **FARGATE),
        capacityProviderStrategy=[{"capacityProvider": "FARGATE_SPOT", "weight": 1}],
        serviceRegistries=[{"registryArn": registry["Service"]["Arn"], "port": 80}],
    )
    second = balancer.at("127.0.0.2")
    assert balancer.answers()[1] == second.answers()[1] == "cheap\n"
    (task,) = serving(ecs, "spot", 1)
    assert task["capacityProviderName"] == "FARGATE_SPOT"
    asked = {"NamespaceName": "spot.internal", "ServiceName": "web"}
    (found,) = wait_for(lambda: names.discover_instances(**asked)["Instances"])
    assert found["Attributes"]["AWS_INSTANCE_IPV4"] == address(task)
    wait_for(lambda: " 80 " in shell(site, task)("nslookup -type=srv web.spot.internal"))

    with Load(balancer) as one, Load(second) as other:
        ecs.update_service(service="spot", forceNewDeployment=True)
        reaches(ecs, task["taskArn"], "STOPPED")
        one.has_lost_nothing()
        other.has_lost_nothing()
