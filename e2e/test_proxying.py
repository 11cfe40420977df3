"""What a gateway does to requests, as seen by backends of the test's own."""

import contextlib
import http.server
import json
import socket
import subprocess
import threading

import pytest

from balancers import Vpc, forward
from harness import free_port, http_get, wait_for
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


def test_a_target_that_fails_its_checks_gets_no_requests(lab):
    lab.backends[0].status = 500
    wait_for(lambda: ports(lab.balancer) == {lab.backends[1].server_port})
    health = lab.vpc.elb.describe_target_health
    wait_for(lambda: "answered 500, and not 200" in str(health(TargetGroupArn=lab.targets)))


def test_https_and_http2_are_served_with_an_imported_certificate(lab, tmp_path):
    key, certificate, acm = tmp_path / "key", tmp_path / "certificate", lab.client("acm")
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-days",
        "1",
    ]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    made = acm.import_certificate(Certificate=certificate.read_bytes(), PrivateKey=key.read_bytes())
    port, arn = free_port(), made["CertificateArn"]
    lab.vpc.ec2.authorize_security_group_ingress(
        GroupId=lab.balancer.group, IpProtocol="tcp", FromPort=port, ToPort=port, CidrIp="0.0.0.0/0"
    )
    lab.vpc.elb.create_listener(
        LoadBalancerArn=lab.balancer.arn,
        Protocol="HTTPS",
        Port=port,
        Certificates=[{"CertificateArn": arn}],
        DefaultActions=forward(lab.targets),
    )
    wait_for(lambda: http_get(f"https://127.0.0.1:{port}/"))
    for flag, version in [("--http1.1", "1.1"), ("--http2", "2")]:
        command = ["curl", "-s4", "--noproxy", "*", flag, "--cacert", certificate]
        command += ["--write-out", "\n%{http_version}", f"https://localhost:{port}/"]
        body, spoken = subprocess.check_output(command, text=True).split("\n")
        assert (json.loads(body)["x-forwarded-proto"], spoken) == ("https", version)
    with refused("ResourceInUseException"):
        acm.delete_certificate(CertificateArn=arn)
