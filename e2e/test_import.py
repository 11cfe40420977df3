"""Taking over from Amazon's agent, from state files that it wrote."""

import fcntl
import gzip
import json

import pytest

from harness import IDLE, IMAGE, ROOT, docker, http_get, inspect, wait_for

HOLDER = "~internal~ecs~pause~namespace"
# Task, container, status, and the start of its Docker id under 1.82.0 and under 1.105.1.
CONTAINERS = [
    ("01", "db", "RUNNING", "53e2e80cdf29", "49cd2f05c34d"),
    ("01", "app", "RUNNING", "44e3fa14d500", "dc295998b781"),
    ("02", "main", "RUNNING", "265dfdff3e66", "0def09632c5f"),
    ("02", HOLDER, "RUNNING", "6a7c631073ae", "a5f370bfa90e"),
    ("03", "main", "STOPPED", "e584cfdc292b", "8335f046ee40"),
    ("04", "init", "RUNNING", "8a9e33b08dd3", "a58f74aeebf1"),
]


@pytest.fixture
def state_file(tmp_path):
    def unpack(name):
        packed = ROOT / "e2e" / "fixtures" / "agent-state" / f"agent-{name}.db.gz"
        (tmp_path / "agent.db").write_bytes(gzip.decompress(packed.read_bytes()))
        return tmp_path / "agent.db"

    return unpack


def imported(up, path, *flags):
    done = up.command("agent", "import", str(path), "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def by_name(found):
    return {(t["arn"][-2:], each["name"]): each for t in found["tasks"] for each in t["containers"]}


def needs(record):
    return {" ".join(each.values()) for each in record["dependencies"]}


@pytest.mark.parametrize("version", ["1.82.0", "1.105.1"])
@pytest.mark.parametrize("moment", ["running", "stopped"])
def test_each_file_is_read_whole(daemon, state_file, version, moment):
    up, path = daemon("up"), state_file(f"{version}-{moment}")
    found = imported(up, path, "--dry-run")
    assert not up.data.exists()
    assert (found["cluster"], found["containerInstanceArn"][-32:]) == ("demo", "c1" * 16)
    assert [(t["family"], t["knownStatus"], t["adoptable"]) for t in found["tasks"]] == [
        ("web", "RUNNING", True),
        ("shared", "RUNNING", True),
        ("job", "STOPPED", True),
        ("waiting", "PENDING", True),
    ]

    containers = by_name(found)
    assert len(containers) == 7
    for task, name, status, old_id, new_id in CONTAINERS:
        record = containers[task, name]
        expected = old_id if version == "1.82.0" else new_id
        assert (record["knownStatus"], record["dockerId"][:12]) == (status, expected)
    assert containers["03", "main"]["exitCode"] == 3
    assert containers["04", "main"]["dockerId"] is None
    assert {"0.0.0.0:32768->80/tcp", "[::]:15353->53/udp"} < set(containers["01", "app"]["ports"])
    cgroup = "PULLED resource cgroup CREATED"
    assert needs(containers["01", "db"]) == {cgroup, "PULLED resource scratch CREATED"}
    assert needs(containers["01", "app"]) == {cgroup, "PULLED container db HEALTHY"}
    assert needs(containers["02", "main"]) == {cgroup, f"PULLED container {HOLDER} RUNNING"}
    assert needs(containers["02", HOLDER]) == {"STOPPED container main STOPPED"}
    assert needs(containers["04", "main"]) == {cgroup, "PULLED container init SUCCESS"}

    assert imported(up, path) == found
    assert len(list(up.data.glob("agent/tasks/*.json"))) == 4
    text = up.command("agent", "import", str(path), "--dry-run").stdout
    assert "before PULLED, needs container init SUCCESS" in text


def test_a_file_that_is_damaged_or_in_use(daemon, state_file):
    up, path = daemon("up"), state_file("1.105.1-stopped")
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "stop it with SIGTERM" in up.command("agent", "import", str(path)).stderr
    for content, words in [(path.read_bytes()[:9000], "cut short"), (b"text", "not a bbolt")]:
        path.write_bytes(content)
        done = up.command("agent", "import", str(path))
        assert (done.returncode, words in done.stderr, path.read_bytes()) == (1, True, content)
    assert not up.data.exists()


@pytest.mark.usefixtures("host")
def test_live_containers_are_adopted_and_looked_after(daemon, state_file):
    env = {
        "HOMEPORT_IMAGE_PREFIXES": json.dumps({"127.0.0.1:5000/busybox:1": IMAGE}),
        "HOMEPORT_LINK_LOCAL_METADATA": "true",
        "ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION": "0s",
    }
    up, path = daemon("up", env=env), state_file("1.105.1-running")

    # Containers as Amazon's agent made them, whose ids then take the place of the recorded ones.
    recorded, live = imported(up, path, "--dry-run"), {}
    for task in recorded["tasks"]:
        for each in [c for c in task["containers"] if c["knownStatus"] == "RUNNING"]:
            flags = ["--detach", f"--label=com.amazonaws.ecs.task-arn={task['arn']}"]
            flags += ["--volume=real-scratch:/data"] if each["name"] == "db" else []
            made = live[task["arn"][-2:], each["name"]] = docker(
                "run", *flags, IMAGE, "sh", "-c", IDLE
            )
            path.write_bytes(path.read_bytes().replace(each["dockerId"].encode(), made.encode()))
    began = {each: inspect(each)["State"]["StartedAt"] for each in live.values()}
    imported(up, path)
    up.start()

    def statuses():
        tasks = json.loads(http_get("http://127.0.0.1:51678/v1/tasks")[1])["Tasks"]
        return {task["Family"]: task["KnownStatus"] for task in tasks}

    wait_for(lambda: statuses() == {"web": "RUNNING", "shared": "RUNNING", "waiting": "PENDING"})
    wait_for(lambda: up.log.read_text().count("a task that the store lacks; it runs on") == 3)
    assert {each: inspect(each)["State"]["StartedAt"] for each in live.values()} == began
    old_url = "http://169.254.170.2/v4/efc3089d-6bd7-4a50-87af-ca1ffbbd1c9b"
    own = json.loads(docker("exec", live["01", "app"], "wget", "-q", "-O", "-", old_url))
    assert own["DockerId"] == live["01", "app"]

    docker("stop", live["04", "init"], live["01", "app"], live["02", "main"])
    wait_for(lambda: statuses() == {"waiting": "RUNNING"})
    assert set(docker("ps", "--all", "--quiet", "--no-trunc").split()) == up.containers() | {
        live["04", "init"]
    }
    assert docker("volume", "ls", "--quiet") == ""
