"""What a gateway does to requests, as seen by backends of the test's own."""

import contextlib
import http.server
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from balancers import Vpc, forward, rule
from harness import ROOT, free_port, http_get, wait_for
from steps import refused
from testhost import ip, namespace

BACKEND = "10.9.0.1"


class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
            return
        if self.path == "/hold":
            self.server.held.set()
            self.server.released.wait(60)
        seen = {name.lower(): value for name, value in self.headers.items()}
        body = json.dumps(seen | {"port": self.server.server_port}).encode()
        head = f"HTTP/1.1 {self.server.status} X\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def do_POST(self):
        self.server.posts.append(self.path)
        self.close_connection = True


@pytest.fixture
def lab(root, daemon, tmp_path):
    with namespace(), contextlib.ExitStack() as cleanup:
        ip(f"address add {BACKEND}/32 dev lo")
        server = daemon("server").start()
        server.access_log, server.metrics = tmp_path / "access.log", f"127.0.0.1:{free_port()}"
        flags = [f"--access-log={server.access_log}", f"--gateway-metrics={server.metrics}"]
        daemon("gateway", *flags, env=server.variables()).start()
        vpc = server.vpc = Vpc(server, "lab")
        server.targets, server.backends = vpc.target_group("lab", 80), []
        for _ in range(2):
            backend = cleanup.enter_context(http.server.ThreadingHTTPServer((BACKEND, 0), Echo))
            backend.status, backend.posts = 200, []
            backend.held, backend.released = threading.Event(), threading.Event()
            cleanup.callback(backend.released.set)
            threading.Thread(target=backend.serve_forever).start()
            cleanup.callback(backend.shutdown)
            server.backends.append(backend)
            own = [{"Id": BACKEND, "Port": backend.server_port}]
            vpc.elb.register_targets(TargetGroupArn=server.targets, Targets=own)
        server.balancer = vpc.balancer(server.targets)
        server.balancer.answers()
        wait_for(lambda: len(ports(server.balancer)) == 2)
        yield server


def ports(balancer, **headers):
    return {json.loads(balancer.ask(**headers)[1])["port"] for _ in range(6)}


def test_a_request_says_where_it_came_from_and_is_logged_and_counted(lab):
    headers = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}
    seen = json.loads(lab.balancer.ask("/logged", **headers)[1])
    assert seen["x-forwarded-for"] == "192.0.2.7, 127.0.0.1"
    assert (seen["x-forwarded-proto"], seen["x-forwarded-port"]) == ("http", str(lab.balancer.port))
    wait_for(lambda: '"path":"/logged"' in lab.access_log.read_text())
    counted = 'homeport_gateway_requests_total{balancer="lab",code="2xx"}'
    assert counted in http_get(f"http://{lab.metrics}/metrics")[1]


def test_a_post_that_a_target_may_have_seen_is_not_sent_again(lab):
    assert lab.balancer.ask("/once", "POST", b"")[0] == 502
    assert [path for backend in lab.backends for path in backend.posts] == ["/once"]


def test_a_websocket_passes_through(lab):
    with socket.create_connection(("127.0.0.1", lab.balancer.port), 10) as connection:
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket"
        connection.sendall(f"GET / HTTP/1.1\r\nHost: a\r\n{upgrade}\r\n\r\n".encode())
        lines = connection.makefile()
        assert " 101 " in lines.readline()
        while lines.readline().strip():
            pass
        connection.sendall(b"hello\n")
        assert lines.readline() == "HELLO\n"


def test_a_cookie_keeps_a_client_with_its_target(lab):
    sticky = [{"Key": "stickiness.enabled", "Value": "true"}]
    lab.vpc.elb.modify_target_group_attributes(TargetGroupArn=lab.targets, Attributes=sticky)
    cookie = wait_for(lambda: lab.balancer.ask()[2]["Set-Cookie"]).split(";")[0]
    assert (len(ports(lab.balancer, Cookie=cookie)), len(ports(lab.balancer))) == (1, 2)


def test_a_listener_changes_its_group_with_no_gap(lab):
    groups, done = {}, threading.Event()
    for number, backend in enumerate(lab.backends):
        group, port = lab.vpc.target_group(f"g{number}", 80), backend.server_port
        lab.vpc.elb.register_targets(TargetGroupArn=group, Targets=[{"Id": BACKEND, "Port": port}])
        groups[port] = group

    def statuses():
        return {lab.balancer.ask()[0] for _ in iter(done.is_set, True)}

    with ThreadPoolExecutor() as pool:
        # Some of their requests are routed by one plan just as the next takes its place.
        clients = [pool.submit(statuses) for _ in range(4)]
        try:
            for port, group in [*groups.items()] * 20:
                listener = lab.balancer.listener
                lab.vpc.elb.modify_listener(ListenerArn=listener, DefaultActions=forward(group))
                wait_for(lambda port=port: ports(lab.balancer) == {port})
        finally:
            done.set()
    assert [it.result() for it in clients] == [{200}] * 4


def test_a_target_that_fails_its_checks_gets_no_requests(lab):
    lab.backends[0].status = 500
    wait_for(lambda: ports(lab.balancer) == {lab.backends[1].server_port})
    health = lab.vpc.elb.describe_target_health
    wait_for(lambda: "answered 500, and not 200" in str(health(TargetGroupArn=lab.targets)))


def secure_listener(lab, directory, targets):
    """Its port, and its certificate's file and ARN."""
    key, certificate, acm = directory / "key", directory / "certificate", lab.client("acm")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1"
    command = [*request.split(" "), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    made = acm.import_certificate(Certificate=certificate.read_bytes(), PrivateKey=key.read_bytes())
    port, arn = free_port(), made["CertificateArn"]
    lab.vpc.ec2.authorize_security_group_ingress(**rule(lab.balancer.group, port))
    lab.vpc.elb.create_listener(
        LoadBalancerArn=lab.balancer.arn,
        Protocol="HTTPS",
        Port=port,
        Certificates=[{"CertificateArn": arn}],
        DefaultActions=forward(targets),
    )
    return port, certificate, arn


def test_https_and_http2_are_served_with_an_imported_certificate(lab, tmp_path):
    port, certificate, arn = secure_listener(lab, tmp_path, lab.targets)
    wait_for(lambda: http_get(f"https://127.0.0.1:{port}/"))
    for flag, version in [("--http1.1", "1.1"), ("--http2", "2")]:
        command = ["curl", "-s4", "--noproxy", "*", flag, "--cacert", certificate]
        command += ["--write-out", "\n%{http_version}", f"https://localhost:{port}/"]
        body, spoken = subprocess.check_output(command, text=True).split("\n")
        assert (json.loads(body)["x-forwarded-proto"], spoken) == ("https", version)
    with refused("ResourceInUseException"):
        lab.client("acm").delete_certificate(CertificateArn=arn)


def test_grpc_streams_and_statuses_pass_through(lab, tmp_path):
    peer, own = [sys.executable, ROOT / "e2e/grpc_peer.py"], free_port()
    targets = lab.vpc.target_group("grpc", own, ProtocolVersion="GRPC")
    lab.vpc.elb.register_targets(TargetGroupArn=targets, Targets=[{"Id": BACKEND}])
    port, certificate, _ = secure_listener(lab, tmp_path, targets)
    with subprocess.Popen([*peer, f"{BACKEND}:{own}"], stdin=subprocess.PIPE):
        health = lab.vpc.elb.describe_target_health
        wait_for(lambda: "'healthy'" in str(health(TargetGroupArn=targets)))
        printed = subprocess.check_output([*peer, f"localhost:{port}", certificate], text=True)
    assert printed == "ONE\nTWO\nDATA_LOSS that is all\n"


def test_weights_share_requests_among_groups(lab):
    groups = [lab.vpc.target_group(f"part{n}", b.server_port) for n, b in enumerate(lab.backends)]
    for group in groups:
        lab.vpc.elb.register_targets(TargetGroupArn=group, Targets=[{"Id": BACKEND}])

    def share_of_first(*weights):
        parts = [{"TargetGroupArn": g, "Weight": w} for g, w in zip(groups, weights, strict=True)]
        actions = [{"Type": "forward", "ForwardConfig": {"TargetGroups": parts}}]
        lab.vpc.elb.modify_listener(ListenerArn=lab.balancer.listener, DefaultActions=actions)
        first = f'"port": {lab.backends[0].server_port}'
        return sum(first in lab.balancer.ask()[1] for _ in range(100))

    wait_for(lambda: share_of_first(1, 0) == 100)
    wait_for(lambda: share_of_first(0, 1) == 0)
    wait_for(lambda: 10 < share_of_first(1, 4) < 30)


def test_least_outstanding_requests_spares_a_busy_target(lab):
    least = [{"Key": "load_balancing.algorithm.type", "Value": "least_outstanding_requests"}]
    lab.vpc.elb.modify_target_group_attributes(TargetGroupArn=lab.targets, Attributes=least)
    threading.Thread(target=lab.balancer.ask, args=["/hold"]).start()
    wait_for(lambda: any(each.held.is_set() for each in lab.backends))
    free = {each.server_port for each in lab.backends if not each.held.is_set()}
    wait_for(lambda: ports(lab.balancer) == free)


def test_slow_clients_and_silent_targets_are_not_waited_for(lab):
    idle = [{"Key": "idle_timeout.timeout_seconds", "Value": "1"}]
    lab.vpc.elb.modify_load_balancer_attributes(LoadBalancerArn=lab.balancer.arn, Attributes=idle)
    lab.balancer.answers(504, "/hold")
    for start, drip in [(b"", b""), (b"P", b""), (b"GET / HTTP/1.1\r\nA: ", b"a")]:
        with socket.create_connection(("127.0.0.1", lab.balancer.port), 0.2) as connection:
            connection.sendall(start)

            def is_closed(connection=connection, drip=drip):
                with contextlib.suppress(TimeoutError):
                    with contextlib.suppress(ConnectionError):
                        connection.sendall(drip)
                        connection.recv(999)
                    return True

            wait_for(is_closed)


def test_a_port_in_use_is_named_until_it_is_free(lab):
    def state():
        return lab.vpc.elb.describe_load_balancers()["LoadBalancers"][0]["State"]

    with socket.create_server(("127.0.0.1", free_port())) as taken:
        port = taken.getsockname()[1]
        lab.vpc.elb.modify_listener(ListenerArn=lab.balancer.listener, Port=port)
        wait_for(lambda: f"127.0.0.1:{port}: Address already in use" in state().get("Reason", ""))
    wait_for(lambda: state() == {"Code": "active"})
