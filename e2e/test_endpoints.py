"""What goes over the host's network between the agent and containers, on a test host."""

import json
import subprocess

import pytest

from containers import execute, facts
from harness import ROOT, free_port, http_get, uses_containerd, wait_for
from steps import WEB, container, describe, reaches, refused, register, run, runtime_id, started

LINK_LOCAL = {"HOMEPORT_LINK_LOCAL_METADATA": "true"}
BUSYBOX = ROOT / ".tools" / "busybox"

pytestmark = pytest.mark.usefixtures("host")


def url_of(runtime, version="_V4"):
    return execute(runtime, "sh", "-c", f"echo $ECS_CONTAINER_METADATA_URI{version}")


def fetch(runtime, url):
    """The document, or wget's complaint."""
    text = execute(runtime, "sh", "-c", 'wget -q -O - "$0" 2>&1 || true', url)
    return text if text.startswith("wget") else json.loads(text)


def tables():
    return subprocess.check_output(["nft", "list", "tables"], text=True).count("homeport_")


def test_a_task_reads_its_own_metadata_at_the_usual_address(daemon):
    up = daemon("up", env=LINK_LOCAL).start()
    ecs = up.client()
    at_once = 'wget -q -O /first "$ECS_CONTAINER_METADATA_URI_V4"; ' + WEB.format(80)
    app = container(at_once, portMappings=[{"containerPort": 80}], dockerLabels={"team": "blue"})
    register(ecs, "web", app, container(name="side"), cpu="256", memory="64", pidMode="task")
    task = reaches(ecs, run(ecs, "web", tags=[{"key": "owner", "value": "ops"}]), "RUNNING")
    runtime, url = runtime_id(task), url_of(runtime_id(task))
    assert url.startswith("http://169.254.170.2/v4/")

    wait_for(lambda: runtime in execute(runtime, "sh", "-c", "cat /first 2>&1 || true"))
    own = fetch(runtime, url)
    assert (own["DockerId"], own["KnownStatus"], own["Labels"]["team"]) == (
        runtime,
        "RUNNING",
        "blue",
    )
    assert own["ContainerARN"] == task["containers"][0]["containerArn"]
    address = facts(runtime).address
    assert own["Networks"] == [{"NetworkMode": "bridge", "IPv4Addresses": [address]}]
    assert own["Ports"][0]["HostPort"] == task["containers"][0]["networkBindings"][0]["hostPort"]

    whole = fetch(runtime, f"{url_of(runtime, '')}/task")
    assert (whole["TaskARN"], whole["Limits"]) == (task["taskArn"], {"CPU": 0.25, "Memory": 64})
    assert [each["Name"] for each in whole["Containers"]] == ["app", "side"]
    assert fetch(runtime, f"{url}/taskWithTags")["TaskTags"] == {"owner": "ops"}
    statistics = fetch(runtime, f"{url}/task/stats")
    assert set(statistics) == {runtime, runtime_id(task, 1)}
    one = fetch(runtime, f"{url}/stats")
    assert 0 < one["precpu_stats"]["system_cpu_usage"] < one["cpu_stats"]["system_cpu_usage"]
    assert one["memory_stats"]["usage"] > 0
    assert one["network_rate_stats"]["rx_bytes_per_sec"] >= 0

    up.stop()
    up.start()
    assert fetch(runtime, url)["DockerId"] == runtime
    assert subprocess.check_output(["cat", "/proc/sys/net/ipv4/conf/all/route_localnet"]) == b"0\n"

    assert "another Homeport agent" in up.command("agent", "reset").stderr
    up.stop()
    before, reset = tables(), up.command("agent", "reset")
    # Under containerd it is refused, since the running task needs the agent's bridge.
    expected = (1, before) if uses_containerd(up.env) else (0, 0)
    assert (before > 0, reset.returncode, tables()) == (True, *expected)
    assert runtime in up.containers()


def test_nobody_else_reads_it_even_with_its_url(daemon):
    ecs = daemon("up", env=LINK_LOCAL).start().client()
    mine, other = (runtime_id(started(ecs, "idle", container())) for _ in range(2))
    on_host = runtime_id(started(ecs, "host", container(), networkMode="host"))
    url = url_of(mine)
    path = url.removeprefix("http://169.254.170.2")
    assert fetch(on_host, url_of(on_host))["DockerId"] == on_host
    assert "404" in fetch(other, url)
    assert "404" in fetch(on_host, f"http://127.0.0.1:51679{path}")
    assert "404" in fetch(other, "http://169.254.170.2" + url_of(on_host).partition("51679")[2])

    gateway = execute(mine, "ip", "route").split()[2]
    assert "refused" in fetch(mine, f"http://{gateway}:51678/v1/tasks")
    # A neighbour on the wire, which routes everything through this host.
    script = f"""
        ip link add eth0 type veth peer name wire netns $PPID
        ip address add 10.77.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.77.0.1
        nsenter --net=/proc/$PPID/ns/net sh -c 'ip address add 10.77.0.1/24 dev wire; ip link set wire up'
        for address in 10.77.0.1:51679 169.254.170.2 {gateway}:51679; do
            timeout 1 "$0" wget -q -Y off -O - http://$address{path} 2>&1 || echo failed $?
        done
    """
    said = subprocess.check_output(["unshare", "--net", "sh", "-ec", script, BUSYBOX], text=True)
    assert said.count("failed") == 3
    assert "Connection refused" in said.splitlines()[0]
    assert "404" not in said


def test_a_second_agent_takes_other_ports_and_remembers_them(daemon):
    first = daemon("up", env=LINK_LOCAL).start()
    second = daemon("up", env=LINK_LOCAL).start()
    runtime = runtime_id(started(second.client(), "idle", container()))
    url = url_of(runtime)
    assert "169.254" not in url
    first.stop()
    second.stop()
    second.start()
    assert fetch(runtime, url)["DockerId"] == runtime


def test_introspection(daemon):
    ecs = daemon("up").start().client()
    task = started(ecs, "idle", container())

    def get(path):
        status, body = http_get(f"http://127.0.0.1:51678{path}")
        return json.loads(body) if status == 200 else status

    assert get("/v1/metadata")["ContainerInstanceArn"] == task["containerInstanceArn"]
    (listed,) = get("/v1/tasks")["Tasks"]
    assert (listed["Arn"], listed["KnownStatus"]) == (task["taskArn"], "RUNNING")
    assert get(f"/v1/tasks?taskarn={task['taskArn']}") == listed
    assert get(f"/v1/tasks?dockerid={runtime_id(task)[:12]}") == listed
    assert get("/v1/tasks?taskarn=other") == 404


@pytest.mark.parametrize("mode", ["bridge", "host"])
def test_probes_release_a_dependent_and_follow_the_container(daemon, mode):
    ecs, port = daemon("up").start().client(), free_port()
    quick = {"homeport.probe.interval": "200ms", "homeport.probe.retries": "2"}
    web = container(
        WEB.format(port), dockerLabels={"homeport.probe.http": f"{port}/index.html"} | quick
    )
    healthy = [{"containerName": "app", "condition": "HEALTHY"}]
    db = container(WEB.format(port + 1), name="db", dependsOn=healthy)
    db["dockerLabels"] = {"homeport.probe.tcp": str(port + 1)} | quick
    task = started(ecs, "probed", web, db, networkMode=mode)

    def health():
        found = describe(ecs, task["taskArn"])
        return found["healthStatus"], [each.get("reason") for each in found["containers"]]

    wait_for(lambda: health() == ("HEALTHY", [None, None]))
    execute(runtime_id(task), "rm", "/www/index.html")
    failed = f"Health check failed: port {port}/index.html: HTTP 404 Not Found"
    wait_for(lambda: health() == ("UNHEALTHY", [failed, None]))

    with refused("ClientException", "homeport.probe.tcp"):
        register(ecs, "probed", container(dockerLabels={"homeport.probe.tcp": "http"}))
