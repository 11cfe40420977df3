"""From a container's output to the server."""

import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from containers import exec_command, execute, last_line, remove
from harness import IDLE, IMAGE, http_get, inspect, uses_containerd, wait_for
from steps import (
    awslogs,
    container,
    definition_file,
    invalid,
    reaches,
    register,
    run,
    runtime_id,
    started,
    task_id,
)


def stored(server, group):
    pages = server.client("logs").get_paginator("filter_log_events").paginate(logGroupName=group)
    return [event["message"] for page in pages for event in page["events"]]


def apart(daemon, **env):
    server = daemon("server").start()
    agent = daemon("agent", env=server.variables() | env).start()
    wait_for(lambda: " ACTIVE " in server.command("hosts").stdout)
    return server, agent


def gate(number):
    return f"until [ -e /tmp/{number} ]; do usleep 20000; done"


def test_each_line_is_stored_once_through_restarts_of_the_server_and_the_agent(daemon):
    server, agent = apart(daemon)
    ecs, parts = server.client(), range(4)
    script = "; ".join(f"{gate(n)}; seq {n * 50_000 + 1} {(n + 1) * 50_000}" for n in parts)
    own = container(script, logConfiguration=awslogs("g", create_group="true"))
    task = started(ecs, "count", own)

    def release(part):
        # The last lets the container end, which may take this with it.
        subprocess.run([*exec_command(runtime_id(task)), "touch", f"/tmp/{part}"], check=False)

    def has_reached(line):
        last = server.output("logs", task_id(task), "--tail=1")
        return last and int(last) > line

    for part, victim in [(0, server), (2, agent)]:
        release(part)
        wait_for(lambda part=part: has_reached(part * 50_000))
        victim.stop(signal.SIGKILL)
        release(part + 1)
        victim.start()
    expected = [str(number) for number in range(1, 200_001)]
    assert server.output("logs", "--follow", task_id(task)).splitlines() == expected
    assert stored(server, "g") == expected


def test_what_rotates_away_while_the_server_is_down_is_counted(daemon):
    size = "8k" if uses_containerd() else "20k"
    server, agent = apart(daemon, HOMEPORT_CONTAINER_LOG_MAX_SIZE=size)
    flood = "for n in $(seq 1 30); do seq ${n}000 ${n}049; usleep 20000; done"
    script = f"echo first; {gate(0)}; echo second; {gate(1)}; {flood}; echo last; {gate(2)}"
    task = started(server.client(), "lossy", container(script))
    wait_for(lambda: server.output("logs", task_id(task)))
    server.stop()
    for part in range(2):
        execute(runtime_id(task), "touch", f"/tmp/{part}")
    wait_for(lambda: last_line(runtime_id(task)) == "last")
    server.start()
    wait_for(lambda: "last" in server.output("logs", task_id(task)))
    text = server.output("logs", task_id(task))
    (dropped,) = map(int, re.findall(r"\[homeport\] (\d+) earlier lines were dropped", text))
    assert dropped > 0
    assert len(re.findall(r"^\d+$", text, re.MULTILINE)) + dropped == 1500
    assert f"homeport_dropped_log_lines_total {dropped}\n" in http_get(f"{server.url}/metrics")[1]
    assert agent.process.poll() is None


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"max-size": "40k", "max-file": "20"}, id="read from files that rotate"),
        # It must not rotate: Docker 20.10 then loses and repeats lines of a compressed log.
        pytest.param(
            {"max-size": "10m", "max-file": "2", "compress": "true"},
            id="asked of Docker",
            marks=pytest.mark.only_docker,
        ),
    ],
)
def test_no_line_is_lost_or_repeated(up, name, tmp_path, options):
    log = {"logDriver": "json-file", "options": options}
    script = "for n in $(seq 1 30); do seq ${n}000 ${n}099; usleep 100000; done"
    path = definition_file(tmp_path, name, container(script, logConfiguration=log))
    expected = [str(1000 * n + k) for n in range(1, 31) for k in range(100)]
    assert up.output("run", path).split() == expected


def test_events_are_whole_and_outlive_their_container(up, ecs, name):
    long = "head -c 40000 /dev/zero | tr '\\0' x; echo"
    script = (
        f"echo 2024-01-02 A; echo '  at b'; echo 2024-01-03 C; {long}; printf '2024-01-04 \\377'"
    )
    options = awslogs(name, create_group="true", datetime_format="^%Y-%m-%d")
    task = run(ecs, register(ecs, name, container(script, logConfiguration=options)))
    short = task.rsplit("/", 1)[1]
    up.output("logs", "--follow", short)
    remove(runtime_id(reaches(ecs, task, "STOPPED")))
    expected = ["2024-01-02 A\n  at b", "2024-01-03 C\n" + "x" * 40000, "2024-01-04 \ufffd"]
    assert stored(up, name) == expected
    assert up.output("logs", short[:8]) == "\n".join(expected) + "\n"
    (stream,) = up.client("logs").describe_log_streams(logGroupName=name)["logStreams"]
    assert stream["logStreamName"] == f"p/app/{short}"


def test_a_missing_group_or_an_unknown_option_is_named(ecs, name):
    task = run(ecs, register(ecs, name, container(logConfiguration=awslogs(name))))
    assert "log group does not exist" in reaches(ecs, task, "STOPPED")["containers"][0]["reason"]
    register(ecs, name, container(logConfiguration=awslogs(name, endpoint="http://127.0.0.1:1")))
    with invalid("awslogs-endpoint"):
        ecs.run_task(taskDefinition=name)


def test_a_tail_can_be_longer_than_a_page(up):
    task = up.output(
        "run", "-d", IMAGE, "sh", "-c", f"seq 1 9000 | sed 's/$/ {'x' * 200}/'"
    ).strip()
    up.output("logs", "--follow", task)
    for lines in [0, 1, 8000]:
        shown = up.output("logs", f"--tail={lines}", task).split()[::2]
        assert shown == [str(number) for number in range(9001 - lines, 9001)]


@pytest.mark.only_docker
def test_firelens_configures_the_router_and_sends_it_the_output(daemon, request):
    up = daemon("up")
    # A socket's path must be short.
    up.data = Path(tempfile.mkdtemp())
    up.env["HOMEPORT_DATA_DIR"] = str(up.data)
    request.session.addfinalizer(lambda: shutil.rmtree(up.data))
    ecs = up.start().client()
    options = {"Name": "http", "Host": "sink", "exclude-pattern": "^debug"}
    app = container(
        "trap exit TERM; while :; do echo via $FLUENT_HOST:$FLUENT_PORT; usleep 100000; done",
        logConfiguration={"logDriver": "awsfirelens", "options": options},
    )
    router = container(IDLE, name="router", firelensConfiguration={"type": "fluentbit"})
    task = started(ecs, "lens", app, router)
    text = execute(runtime_id(task, 1), "cat", "/fluent-bit/etc/fluent-bit.conf")
    for part in [
        "[INPUT]\n    Name forward\n    unix_path /var/run/fluent.sock",
        "Name grep\n    Match app-firelens*\n    Exclude log ^debug",
        f"Record ecs_task_arn {task['taskArn']}",
        "[OUTPUT]\n    Name http\n    Match app-firelens*\n    Host sink",
    ]:
        assert part in text

    # The test listens where the router would.
    seen = inspect(runtime_id(task, 1))
    (directory,) = [each["Source"] for each in seen["Mounts"] if each["Destination"] == "/var/run"]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{directory}/fluent.sock")
        listener.listen()
        with listener.accept()[0] as connection:
            received = connection.recv(65536)
    address = seen["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    assert f"app-firelens-{task_id(task)}".encode() in received
    assert f"via {address}:24224".encode() in received
