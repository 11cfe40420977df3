"""Version 2 of the AWS CLI, with Amazon's `session-manager-plugin`."""

import contextlib
import os

import pytest

from harness import IDLE, ROOT
from steps import awslogs, container, reaches, register, run, started, task_id
from terminal import Terminal

TOOLS = ROOT / ".tools/aws/bin"


@pytest.fixture
def aws(up):
    if not (TOOLS / "session-manager-plugin").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs micromamba")
    env = up.env | up.variables() | {"PATH": f"{TOOLS}:{os.environ['PATH']}", "AWS_PAGER": ""}
    return lambda *words: contextlib.closing(Terminal([TOOLS / "aws", *words], env))


def test_execute_command(aws, ecs, name):
    task = run(ecs, register(ecs, name, container(user="1000")), enableExecuteCommand=True)
    reaches(ecs, task, "RUNNING")
    execute = ["ecs", "execute-command", "--task", task, "--interactive", "--command"]
    with aws(*execute, "sh") as terminal:
        terminal.expect("# ")
        terminal.type("echo user $(id -u); until stty size | grep 101; do :; done\n")
        terminal.expect("user 0")
        terminal.expect("31 101")
        terminal.type("exit\n")
        terminal.expect("Exiting session")
        assert terminal.process.wait(30) == 0
    with aws(*execute, "sh -c 'seq 1 20000'") as terminal:
        terminal.expect("Exiting session")
        assert [x for x in terminal.seen.split() if x.isdigit()] == [
            b"%d" % n for n in range(1, 20001)
        ]


def test_logs_tail_follows(aws, up, ecs, name):
    own = container(f"echo early; {IDLE}", logConfiguration=awslogs(name))
    up.client("logs").create_log_group(logGroupName=name)
    task = task_id(started(ecs, name, own))
    with aws("logs", "tail", name, "--follow") as terminal:
        terminal.expect("early")
        up.output("exec", task, "sh", "-c", "echo late > /proc/1/fd/1")
        terminal.expect("late")
        assert terminal.seen.count(b"early") == 1
