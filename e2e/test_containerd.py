"""What is particular to containerd. With `--runtime=containerd`, other modules run on it too."""

import base64
import gzip
import http.server
import json
import re
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest

from containers import directory, execute, facts, is_running, kill
from harness import IMAGE, ROOT, ctr, docker, http_get, load, wait_for
from registry import PASSWORD, USER, Registry
from steps import WEB, container, describe, host_port, reaches, register, run, runtime_id, started

pytestmark = pytest.mark.only_containerd
ON_DOCKER = {"HOMEPORT_RUNTIME": "docker"}
LISTS = [(["ip", "-brief", "link"], "br-hp"), (["nft", "list", "tables"], "homeport_bridge")]
SEEN = """
grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/1/status
cut -d' ' -f2,4 /proc/mounts | grep -E '^/(proc|sys)' | cut -d, -f1
ls -d /dev/* | sed 's/^/device /'
mknod /disk b $0 $1; head -c1 /disk 2>&- || echo no disk; unshare -U true 2>&1; /confined | sed 's/^/call /'
"""


def build(tag, *lines):
    recipe = "\n".join([f"FROM {IMAGE}", *lines])
    command = ["docker", "build", "--quiet", f"--tag={tag}", "-"]
    subprocess.run(command, input=recipe, text=True, check=True, capture_output=True)
    return tag


def test_a_container_is_confined_no_less_than_under_docker(daemon, tmp_path):
    probe, disk = tmp_path / "confined", Path("/").stat().st_dev
    subprocess.run(["cc", "-static", "-o", probe, ROOT / "e2e/fixtures/confined.c"], check=True)
    app = container(command=["sh", "-c", SEEN, str(disk >> 8), str(disk & 255)])
    app["mountPoints"] = [{"sourceVolume": "probe", "containerPath": "/confined"}]
    volumes = [{"name": "probe", "host": {"sourcePath": str(probe)}}]
    path = tmp_path / "probe.json"
    path.write_text(json.dumps({"family": "p", "containerDefinitions": [app], "volumes": volumes}))
    ours, theirs = (
        set(daemon("up", env=env).start().output("run", path).splitlines())
        for env in ({}, ON_DOCKER)
    )
    assert {"Seccomp:\t2", "/proc/sys ro", "no disk"} <= ours
    assert any(it.startswith("unshare") for it in ours)
    assert sum(it.startswith("call") for it in theirs) > 40
    assert not " ".join(it for it in theirs - ours if not it.startswith("device"))
    assert {it for it in ours - theirs if it.startswith("device")} == set()


def test_what_only_docker_can_do_is_not_offered_or_says_so(daemon):
    up = daemon("up").start()
    ecs = up.client()
    register(ecs, "far", container(logConfiguration={"logDriver": "syslog"}))
    assert "logging-driver.syslog" in ecs.run_task(taskDefinition="far")["failures"][0]["detail"]
    log = {"logDriver": "json-file", "options": {"compress": "true"}}
    for setting, name in [
        ({"logConfiguration": log}, "log option compress"),
        ({"dockerSecurityOptions": ["label:type:own_t"]}, "security option label:type:own_t"),
    ]:
        (failure,) = ecs.run_task(taskDefinition=register(ecs, "a", container(**setting)))[
            "failures"
        ]
        assert f"Docker, for the {name}" in failure["detail"]
    started(ecs, "near", container())
    up.stop()
    assert "GPUs need Docker" in up.command("up", env=up.env | {"HOMEPORT_GPUS": '["a"]'}).stderr
    assert "has containers in containerd" in up.command("up", "--runtime=docker").stderr


def test_an_images_user_volumes_entry_point_and_signal_are_heeded(up, ecs, name):
    load(
        build(
            name,
            "RUN echo ann:x:7:8::/home:/bin/sh >/etc/passwd; echo web:x:9:ann >/etc/group",
            "RUN mkdir /data /own; echo kept | tee /data/a /own/b; chown 7 /data; rm /bin/vi",
            "RUN ln -s /root /out",
            "USER ann\nVOLUME /own\nWORKDIR /data\nSTOPSIGNAL SIGUSR1\nENV A=image B=image",
            'ENTRYPOINT ["sh", "-c"]\nCMD ["trap \'exit 4\' USR1; touch made; sleep 999 & wait"]',
        )
    )
    mounts = [{"sourceVolume": it, "containerPath": f"/{it}"} for it in ("data", "out")]
    app = container(image=name, command=[], mountPoints=mounts[:1])
    app |= {
        "environment": [{"name": "B", "value": "own"}],
        "dockerLabels": {"homeport.32-bit": "true"},
    }
    task = started(ecs, name, app, volumes=[{"name": "data"}])
    script = "id -u; id -G; echo $A $B; cat a /own/b; ls made; test -e /bin/vi || echo gone"
    wait_for(lambda: "made" in execute(runtime_id(task), "ls"))
    expected = ["7", "8 9", "image own", "kept", "kept", "made", "gone"]
    assert execute(runtime_id(task), "sh", "-c", script).splitlines() == expected
    assert up.output("exec", "--user=0", task["taskArn"][-32:], "id", "-u") == "0\n"
    ecs.stop_task(task=task["taskArn"])
    assert reaches(ecs, task["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 4

    # A link in the image must not lead to the host's files.
    app = container(image=name, command=["ls -A /root"], user="0", mountPoints=mounts[1:])
    arn = run(ecs, register(ecs, name, app, volumes=[{"name": "out"}]))
    assert [
        any(Path(it).iterdir()) for it in facts(runtime_id(reaches(ecs, arn, "STOPPED"))).mounts
    ] == [False, True]


def test_a_shared_volume_is_mounted_as_it_was_made_and_filled_whole(up, ecs, name, tmp_path):
    def run_with(script, **configuration):
        mount = {"sourceVolume": name, "containerPath": "/bin2"}
        app = container(image=name, command=["sh", "-c", script], mountPoints=[mount])
        volume = {"name": name, "dockerVolumeConfiguration": {"scope": "shared", **configuration}}
        arn = run(ecs, register(ecs, name, app, volumes=[volume]))
        assert reaches(ecs, arn, "STOPPED")["containers"][0].get("exitCode") == 0

    load(build(name, "RUN mkdir /bin2; touch /bin2/a /bin2/b"))
    options = {"type": "none", "o": "bind", "device": str(tmp_path)}
    run_with("rm /bin2/b; echo kept >/bin2/a", autoprovision=True, driverOpts=options)
    # As after a power cut in the middle of its filling.
    own = up.data / "agent/containerd/volumes" / name
    subprocess.run(["umount", own], check=True)
    own.with_name(f".{name}.filling").touch()
    run_with("touch /bin2/c")
    subprocess.run(["umount", own], check=True)
    assert sorted(it.name for it in tmp_path.iterdir()) == ["a", "b", "c"]
    assert (tmp_path / "a").read_text() == "kept\n"


def test_an_interactive_container_waits_for_input_and_an_init_passes_on_signals(ecs, name):
    waiting = container(
        command=["cat"], interactive=True, linuxParameters={"initProcessEnabled": True}
    )
    task = started(ecs, name, waiting)
    assert "cat" in execute(runtime_id(task), "ps", "-o", "comm")
    ecs.stop_task(task=task["taskArn"])
    assert reaches(ecs, task["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 143


def test_containers_outlive_the_agent_and_containerd_and_leave_nothing(daemon, installed):
    up = daemon("up", env={"ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION": "0s"}).start()
    ecs, snapshots = up.client(), ctr("snapshots", "ls").count("Active")
    web = container(WEB.format(80), portMappings=[{"containerPort": 80}])
    first, second = (started(ecs, "web", web) for _ in range(2))
    url, own = f"http://127.0.0.1:{host_port(first)}/", directory(runtime_id(first))
    answer = wait_for(lambda: http_get(url))
    installed.restart_containerd(signal.SIGKILL)
    kill(runtime_id(second))
    reaches(ecs, second["taskArn"], "STOPPED")

    up.stop(signal.SIGKILL)
    assert "running on this agent's bridge" in up.command("agent", "reset").stderr
    execute(runtime_id(first), "sh", "-c", "seq 100000 > /proc/1/fd/1")
    assert http_get(url) == answer
    up.start()
    wait_for(lambda: up.output("logs", "--tail=1", first["taskArn"][-32:]) == "100000\n")
    assert http_get(url) == answer
    assert describe(ecs, first["taskArn"])["lastStatus"] == "RUNNING"
    assert is_running(runtime_id(first))
    ecs.stop_task(task=first["taskArn"])
    wait_for(lambda: not list(own.parent.iterdir()))
    assert (http_get(url), ctr("snapshots", "ls").count("Active")) == (None, snapshots)

    def traces():
        return sum(subprocess.check_output(it, text=True).count(word) for it, word in LISTS)

    before = traces()
    up.stop()
    up.output("agent", "reset")
    assert traces() == before - 2


def test_a_table_that_a_firewall_deletes_is_put_back(daemon):
    up = daemon("up").start()
    ecs, web = up.client(), container(WEB.format(80), portMappings=[{"containerPort": 80}])

    def tables():
        return set(subprocess.check_output(["nft", "list", "tables"], text=True).splitlines())

    url = f"http://127.0.0.1:{host_port(started(ecs, 'web', web))}/"
    answer = wait_for(lambda: http_get(url))
    ours = {it for it in tables() if "homeport" in it}
    subprocess.run(
        ["nft", "-f-"], input="".join(f"delete {it}\n" for it in ours), text=True, check=True
    )
    wait_for(lambda: http_get(url) == answer)
    wait_for(lambda: "is put back" in up.log.read_text())


def test_a_reset_stops_tasks_for_good_and_lets_the_runtime_change(daemon):
    up = daemon("up").start()
    arn = started(up.client(), "job", container())["taskArn"]
    assert "containerd  " in up.command("doctor", env=up.env | ON_DOCKER).stdout
    up.stop()
    assert "Tasks removed: 1" in up.output("agent", "reset", "--tasks")
    up.env |= ON_DOCKER
    assert "agent reset" in reaches(up.start().client(), arn, "STOPPED")["stoppedReason"]
    assert not up.containers("--all")


def test_a_deployment_of_an_image_that_no_host_can_pull_stops_no_task(up, ecs, name):
    bounds = {"minimumHealthyPercent": 0, "maximumPercent": 100}
    bounds["deploymentCircuitBreaker"] = {"enable": True, "rollback": True}
    good = register(ecs, name, container())
    ecs.create_service(
        serviceName=name,
        taskDefinition=good,
        desiredCount=1,
        deploymentConfiguration=bounds,
        tags=[{"key": "homeport:settle", "value": "0s"}],
    )

    def service():
        return ecs.describe_services(services=[name])["services"][0]

    wait_for(lambda: service()["runningCount"] == 1)
    before = ecs.list_tasks(serviceName=name)["taskArns"]
    absent = register(ecs, name, container(image="127.0.0.1:9/absent:1"))
    ecs.update_service(service=name, taskDefinition=absent)
    wait_for(lambda: service()["taskDefinition"] == good, 120)
    assert "cannot reach 127.0.0.1:9" in str(service()["events"])
    assert ecs.list_tasks(serviceName=name)["taskArns"] == before
    ecs.delete_service(service=name, force=True)


def test_a_container_reaches_published_ports_but_not_the_hosts_loopback(up, ecs, name):
    web = container(
        WEB.format(80),
        portMappings=[{"containerPort": 80}],
        linuxParameters={"capabilities": {"add": ["NET_ADMIN"]}},
        systemControls=[{"namespace": "net.ipv4.conf.all.route_localnet", "value": "1"}],
    )
    task = started(ecs, name, web)
    own, port = runtime_id(task), host_port(task)
    wait_for(lambda: http_get(f"http://127.0.0.1:{port}/"))
    gateway = execute(own, "ip", "route").split()[2]
    device = r"ether 02:68:.* inet 172\.\S+/20 brd 172\.\S+\.255 scope global eth0"
    assert re.search(device, execute(own, "ip", "address", "show", "eth0"), re.DOTALL)
    assert execute(own, "timeout", "9", "wget", "-qO-", f"http://{gateway}:{port}/") == own[:12]
    script = f"ip address flush lo; ip route add 127.0.0.1 via {gateway}; timeout 1 wget -qO- {up.url}/readyz || echo cut"
    assert execute(own, "sh", "-c", script) == "cut"


@pytest.mark.parametrize("runtime", ["containerd", "docker"])
def test_an_archive_is_imported_or_refused_with_the_cause(daemon, tmp_path, name, runtime):
    up = daemon("up", env={"HOMEPORT_RUNTIME": runtime}).start()
    docker("save", f"--output={tmp_path}/a.tar", build(name, "RUN echo imported > /word"))
    docker("rmi", name)
    whole = (tmp_path / "a.tar").read_bytes()
    for number, bad in enumerate([whole[: len(whole) // 2], b"nonsense" * 100, b""]):
        (tmp_path / f"bad{number}").write_bytes(bad)
        done = up.command("image", "import", tmp_path / f"bad{number}")
        assert (done.returncode, f"cannot import {tmp_path}" in done.stderr) == (1, True)
    assert up.output("image", "import", tmp_path / "a.tar") == f"{name}:latest\n"
    assert (
        up.output(
            "image", "import", f"--name={name}:2", "-", input=gzip.compress(whole), text=False
        )
        == f"{name}:2\n".encode()
    )
    assert up.output("run", f"{name}:2", "cat", "/word") == "imported\n"

    # One with only OCI's layout.
    if runtime == "containerd":
        ctr(
            "image",
            "export",
            "--skip-manifest-json",
            f"{tmp_path}/oci.tar",
            f"docker.io/library/{name}:2",
        )
        ctr("image", "rm", "--sync", *(f"docker.io/library/{name}:{it}" for it in ("2", "latest")))
        assert up.output("image", "import", tmp_path / "oci.tar") == f"{name}:2\n"
        assert up.output("run", f"{name}:2", "cat", "/word") == "imported\n"


class TokenRegistry(http.server.BaseHTTPRequestHandler):
    """As Docker Hub: a token for a login, an index of platforms, and blobs on another server."""

    def do_GET(self):
        own, given = self.server, self.headers["Authorization"]
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.path.startswith("/token?service=hub&scope=repository%3Aapp%3Apull"):
            self.answer(*((200, b'{"token": "T"}') if given == basic else (401, b"")))
        elif self.path.startswith("/stranger"):
            own.given_to_stranger.append(given)
            self.answer(200, b'{"token": "S"}')
        elif self.path.startswith("/stored") and own.challenges and given != "Bearer S":
            realm = f"http://localhost:{own.server_port}/stranger"
            self.answer(401, b"", {"WWW-Authenticate": f'Bearer realm="{realm}"'})
        elif self.path.startswith("/stored"):
            body = urllib.request.urlopen(own.behind + self.path.removeprefix("/stored")).read()
            self.answer(200 if given in (None, "Bearer S") else 400, own.spoil(body))
        elif given != "Bearer T":
            realm = f"http://127.0.0.1:{own.server_port}/token"
            self.answer(401, b"", {"WWW-Authenticate": f'Bearer realm="{realm}",service="hub"'})
        elif "/blobs/" in self.path:
            self.answer(
                307, b"", {"Location": f"http://localhost:{own.server_port}/stored{self.path}"}
            )
        else:
            kind = "application/vnd.docker.distribution.manifest.v2+json"
            reply = urllib.request.urlopen(
                urllib.request.Request(own.behind + self.path, headers={"Accept": kind})
            )
            body = reply.read()
            if self.path.endswith("latest"):
                entry = {
                    "mediaType": kind,
                    "size": len(body),
                    "digest": reply.headers["Docker-Content-Digest"],
                }
                other = entry | {
                    "digest": "sha256:" + "0" * 64,
                    "platform": {"os": "windows", "architecture": "amd64"},
                }
                here = [
                    entry | {"platform": {"os": "linux", "architecture": it}}
                    for it in ("amd64", "arm64")
                ]
                kind = "application/vnd.oci.image.index.v1+json"
                body = json.dumps({"schemaVersion": 2, "manifests": [other, *here]}).encode()
            self.answer(200, body, {"Content-Type": kind})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def test_a_pull_follows_a_token_an_index_and_a_redirect_and_checks_what_it_gets(
    daemon, tmp_path, request
):
    registry = Registry(tmp_path)
    request.addfinalizer(registry.stop)
    registry.publish(9)
    front = http.server.ThreadingHTTPServer(("127.0.0.1", 0), TokenRegistry)
    front.behind, host = f"http://{registry.host}", f"127.0.0.1:{front.server_port}"
    threading.Thread(target=front.serve_forever).start()
    request.addfinalizer(front.shutdown)
    logins = json.dumps({host: {"username": USER, "password": PASSWORD}})
    up = daemon(
        "up", env={"ECS_ENGINE_AUTH_TYPE": "docker", "ECS_ENGINE_AUTH_DATA": logins}
    ).start()
    front.challenges, front.given_to_stranger = False, []
    front.spoil = lambda body: body[:-1] + b"!"
    assert "unexpected commit digest" in up.command("run", f"{host}/app").stderr
    wait_for(lambda: len(ctr("content", "active").splitlines()) == 1)
    front.spoil, front.challenges = lambda body: body, True
    assert up.command("run", f"{host}/app").returncode == 9
    assert set(front.given_to_stranger) == {None}
    assert "401" in daemon("up").start().command("run", f"{host}/app:other").stderr
