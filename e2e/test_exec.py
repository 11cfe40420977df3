"""Commands in running containers."""

import contextlib
import json
import os
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
import wsproto
from wsproto import events

from harness import wait_for
from steps import container, invalid, reaches, register, run, started, task_id
from terminal import Terminal


@pytest.fixture(scope="module")
def task(ecs):
    own = container(user="1000", readonlyRootFilesystem=True)
    return task_id(started(ecs, "shell", own))[:8]


def test_the_exit_code_and_both_pipes_come_back(up, task):
    done = up.command("exec", task, "--", "sh", "-c", "id -u; echo oops >&2; exit 2")
    assert (done.returncode, done.stdout, done.stderr) == (2, "1000\n", "oops\n")
    assert up.output("exec", "--user=0", task, "id", "-u") == "0\n"
    assert up.command("exec", task, "absent").returncode in (126, 127)
    wrong = up.command("exec", "--container=other", task, "true")
    assert (wrong.returncode, "containers: app" in wrong.stderr) == (125, True)


def test_input_passes_unchanged_and_need_not_be_read(up, task):
    data = os.urandom(3 << 20)
    assert up.output("exec", task, "cat", input=data, text=False) == data
    assert up.command("exec", task, "sh", "-c", "exit 3", input=data, text=False).returncode == 3


def test_a_terminal_has_its_size_and_its_keys(up, task):
    with contextlib.closing(Terminal([up.binary, "exec", task], up.env)) as terminal:
        terminal.expect("$ ")
        terminal.type("until stty size | grep 101; do :; done; printf '\\1%s\\n' up; cat\n")
        terminal.expect("31 101")
        terminal.expect("\1up")
        terminal.seen = b""
        wait_for(lambda: " cat" in up.output("exec", task, "ps"))
        terminal.type("\x03")
        terminal.expect("$ ")
        terminal.type("exit 5\n")
        assert terminal.process.wait(30) == 5


def test_a_command_ends_when_its_client_has_gone(root, up, task):
    command = [up.binary, "exec", task, "sleep", "777"]
    with subprocess.Popen(command, env=up.env, stdin=subprocess.DEVNULL) as client:
        wait_for(lambda: "777" in up.output("exec", task, "ps"))
        client.kill()
    wait_for(lambda: "777" not in up.output("exec", task, "ps"))


def first_frame(session):
    url, client = (
        urlsplit(session["streamUrl"]),
        wsproto.WSConnection(wsproto.ConnectionType.CLIENT),
    )
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(client.send(events.Request(url.netloc, url.path)))
        while True:
            client.receive_data(connection.recv(65536))
            for event in client.events():
                if isinstance(event, events.BytesMessage):
                    return bytes(event.data)
                greeting = json.dumps({"TokenValue": session["tokenValue"]})
                if isinstance(event, events.AcceptConnection):
                    # As the plugin sometimes does.
                    connection.sendall(client.send(events.Ping()))
                    connection.sendall(client.send(events.TextMessage(greeting)))


def test_execute_command_must_be_enabled_and_its_token_works_once(ecs, task, name):
    arn = run(ecs, register(ecs, name), enableExecuteCommand=True)
    (agent,) = reaches(ecs, arn, "RUNNING")["containers"][0]["managedAgents"]
    assert (agent["name"], agent["lastStatus"]) == ("ExecuteCommandAgent", "RUNNING")
    session = ecs.execute_command(task=arn, command="true", interactive=True)["session"]
    assert b"SessionType" in first_frame(session)
    assert b"used or expired" in first_frame(session)
    with invalid("Interactive is the only mode"):
        ecs.execute_command(task=arn, command="true", interactive=False)
    (other,) = ecs.list_tasks(family="shell")["taskArns"]
    with invalid("was not enabled"):
        ecs.execute_command(task=other, command="true", interactive=True)
