"""Starting, watching and stopping the processes."""

import json
import os
import socket
import stat
import subprocess

from harness import http_get


def complaint(daemon):
    """The one line with which a daemon refuses to start."""
    daemon.log.write_text("")
    assert daemon.launch().wait(30) == 1
    (line,) = daemon.log.read_text().splitlines()
    return line


def test_health_and_metrics(up, ecs):
    ecs.list_clusters()
    assert http_get(f"{up.url}/healthz") == (200, "ok\n")
    lines = http_get(f"{up.url}/metrics")[1].splitlines()
    labels = 'service="ecs",operation="ListClusters",outcome="ok"'
    assert f"homeport_api_requests_total{{{labels}}} 1" in lines
    assert "homeport_connected_agents 1" in lines


def test_only_the_owner_can_read_the_data(up):
    for path in [up.data / "server", up.data / "agent", *(up.data / "server").iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_logs_as_json_hold_no_secret(daemon):
    up = daemon("up", "--log-format", "json", "--log-level", "debug").start()
    up.client().list_clusters()
    assert up.stop() == 0
    lines = [json.loads(line) for line in up.log.read_text().splitlines()]
    assert any(line.get("operation") == "ListClusters" for line in lines)
    assert {line["level"] for line in lines} == {"DEBUG", "INFO"}
    assert up.variables()["AWS_SECRET_ACCESS_KEY"] not in up.log.read_text()


def test_the_account_and_the_key_are_fixed_at_the_first_start(daemon):
    server = daemon("server", "--account-id", "210987654321", "--region", "eu-north-1").start()
    first = server.variables()
    server.stop()
    server.flags = ["--region", "us-west-2"]
    assert "210987654321 in eu-north-1, which cannot change" in complaint(server)
    server.flags = []
    arn = server.start().client().create_cluster()["cluster"]["clusterArn"]
    assert arn == "arn:aws:ecs:eu-north-1:210987654321:cluster/default"
    assert server.variables() == first


def test_a_directory_or_a_port_that_is_in_use(up, daemon):
    second = daemon("server", "--data-dir", str(up.data))
    assert "another Homeport server is using" in complaint(second)
    second = daemon("up", "--listen", up.url.removeprefix("http://"))
    assert "is in use: stop what listens there, or choose another --listen" in complaint(second)


def test_a_directory_that_cannot_be_written(daemon):
    line = complaint(daemon("up", "--data-dir", "/proc/homeport"))
    assert "/proc/homeport" in line
    assert "choose a writable --data-dir" in line


def test_docker_that_is_missing_or_not_permitted(daemon, tmp_path):
    path = tmp_path / "docker.sock"
    up = daemon("up", env={"DOCKER_HOST": f"unix://{path}"})
    assert "start Docker" in complaint(up)

    with socket.socket(socket.AF_UNIX) as forbidden:
        forbidden.bind(str(path))
        forbidden.listen()
        path.chmod(0)
        if os.geteuid() == 0:
            up.wrapper = ["setpriv", "--bounding-set=-dac_override"]
        assert "docker group" in complaint(up)


def test_plain_http_beyond_loopback_must_be_asked_for(daemon):
    assert "--insecure-http" in complaint(daemon("server", "--tls", "--insecure-http"))
    assert "--insecure-http" in complaint(daemon("agent", "--server", "http://server.invalid"))


def test_an_agent_with_the_wrong_key(up, daemon):
    agent = daemon("agent", env=up.variables() | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "Check your secret access key" in complaint(agent)


def test_a_damaged_store_is_left_as_it_is(daemon):
    server = daemon("server").start()
    server.stop()
    store = server.data / "server" / "homeport.db"
    store.write_bytes(b"not a database" * 100)
    assert str(store) in complaint(server)
    assert store.read_bytes() == b"not a database" * 100


def test_env_before_any_server(daemon):
    idle = daemon("server")
    done = subprocess.run(
        [idle.binary, "env"], check=False, env=idle.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "start `homeport up`" in done.stderr
