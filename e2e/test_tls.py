import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import SSLError

from harness import IMAGE, http_get, wait_for
from identities import allow, join_flags, user


def make_certificate(directory, name):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    files = ["-keyout", directory / "key.pem", "-out", directory / "cert.pem"]
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *files, *names], check=True, capture_output=True)
    return (directory / "cert.pem").read_text()


def test_its_own_authority_serves_sdks_our_commands_and_exec(daemon):
    up = daemon("up", "--tls-names=ecs.example.test").with_tls().start()
    variables = up.variables()
    secure = allow("ecs:*", Condition={"Bool": {"aws:SecureTransport": "true"}})
    ecs = up.client(**user(up, "ann", secure))
    assert ecs.discover_poll_endpoint()["endpoint"] == f"{up.url}/acs"
    with pytest.raises(SSLError):
        up.client(verify=True).list_clusters()
    strict = ssl.create_default_context(cafile=variables["AWS_CA_BUNDLE"])
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    stream = socket.create_connection(("127.0.0.1", urlsplit(up.url).port))
    strict.wrap_socket(stream, server_hostname="ecs.example.test").close()
    assert http_get(up.url.replace("https", "http") + "/healthz") == (
        400,
        "This server speaks TLS: use https://\n",
    )

    task = up.output("run", "--detach", IMAGE, "sleep", "600").strip()
    wait_for(
        lambda: up.command("exec", task, "echo", "in", env=up.env | variables).stdout == "in\n"
    )
    del variables["AWS_CA_BUNDLE"]
    assert "set AWS_CA_BUNDLE" in up.command("ps", env=up.env | variables).stderr


def test_the_operators_certificate_is_reloaded_and_hosts_do_not_notice(daemon, tmp_path):
    first = make_certificate(tmp_path, "first")
    files = [f"--tls-cert={tmp_path}/cert.pem", f"--tls-key={tmp_path}/key.pem"]
    server = daemon("server", *files).with_tls().start()
    flags = join_flags(server)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", urlsplit(server.url).port))

    assert served() == first
    (tmp_path / "cert.pem").write_text("half written")
    wait_for(lambda: served() == first and "stays as it was" in server.log.read_text())
    second = make_certificate(tmp_path, "second")
    wait_for(lambda: served() == second)
    daemon("agent", *flags).start()
    wait_for(lambda: server.client().list_clusters()["clusterArns"])
    wait_for(lambda: "ACTIVE" in server.output("hosts", env=server.env | server.variables()))
