"""The commands for tasks, hosts and capacity."""

import contextlib
import json
import re
import signal
import subprocess

from harness import IDLE, IMAGE, uses_containerd, wait_for
from steps import container, definition_file, started, task_id
from terminal import Terminal


def test_run_streams_the_output_and_exits_with_the_code(up, ecs, name, tmp_path):
    script = "echo $A; echo; echo oops >&2; exit 3"
    done = up.command("run", "-e", "A=one", IMAGE, "sh", "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (3, "one\n\n", "oops\n")
    assert up.output("run", IMAGE, "--", "echo", "-n", "two") == "two\n"
    families = ecs.list_task_definitions(familyPrefix="run-homeport-test")
    assert len(families["taskDefinitionArns"]) == 1
    assert up.output("run", definition_file(tmp_path, name, container("echo own"))) == "own\n"
    absent = up.command("run", IMAGE, "absent")
    assert (absent.returncode in (125, 127), "not found" in absent.stderr) == (True, True)


def test_a_run_that_is_cut_short_does_not_pass(up, ecs, name, tmp_path):
    late = up.command("run", "--timeout=1s", IMAGE, "sh", "-c", IDLE)
    assert (late.returncode, "time limit" in late.stderr) == (124, True)
    side = container("sleep 1; exit 5", name="side")
    failed = up.command("run", definition_file(tmp_path, name, container(), side))
    assert (failed.returncode, "side exited with code 5" in failed.stderr) == (1, True)

    command = [
        up.binary,
        "run",
        IMAGE,
        "sh",
        "-c",
        "trap exit TERM; while sleep 1; do echo a; done",
    ]
    with subprocess.Popen(command, env=up.env, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(60) == 141
    wait_for(lambda: ecs.list_tasks(startedBy="homeport-run")["taskArns"] == [])


def test_a_compose_job_runs_and_is_not_deployed(up, tmp_path):
    path = tmp_path / "compose.yaml"
    path.write_text(f"services: {{job: {{image: '{IMAGE}', restart: no, ports: ['22:22']}}}}")
    assert up.output("run", path, "echo", "done") == "done\n"
    assert "homeport run" in up.command("deploy", path).stderr


def test_an_interrupt_stops_the_task(up, ecs):
    command = [up.binary, "run", "--json", IMAGE, "sh", "-c", f"echo up; {IDLE}"]
    with subprocess.Popen(command, env=up.env, stdout=subprocess.PIPE) as process:
        task = json.loads(process.stdout.readline())["task"]
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "interrupted" in ecs.describe_tasks(tasks=[task])["tasks"][0]["stoppedReason"]


def test_others_text_cannot_steer_a_terminal(up, ecs, name):
    script = rf"printf '\033]0;title\007text\n'; {IDLE}"
    task = task_id(started(ecs, name, container(script)))
    up.output("stop", task[:6], "--reason", "why\x1b[2J\nnot")
    for command, shown in [
        (["ps", "--all"], r"why\u{1b}[2J\nnot"),
        (["explain", task], r"why\u{1b}[2J\nnot"),
        (["logs", "-f", task], r"\u{1b}]0;title\u{7}text"),
    ]:
        env = up.env | {"NO_COLOR": "1", "TERM": "xterm"}
        with contextlib.closing(Terminal([up.binary, *command], env)) as terminal:
            terminal.expect(shown)
            assert b"\x1b" not in terminal.seen
    env = up.env | {"NO_COLOR": "", "TERM": "xterm"}
    with contextlib.closing(Terminal([up.binary, "hosts"], env)) as terminal:
        terminal.expect("\x1b[32mACTIVE")
    assert "\x1b" not in up.output("hosts", env=env)


def test_hosts_are_edited_drained_and_removed_by_a_prefix(daemon, tmp_path):
    server = daemon("server").start()
    server.client().create_cluster(clusterName="default")
    with server.fleet("--hosts=18"):
        path = definition_file(tmp_path, "web")
        server.output("deploy", path, "--count=3", "--min-uptime=0s")
        host = json.loads(server.output("ps", "--json"))[0]["containerInstanceArn"][-32:][:8]
        assert re.search(r"rack +a\n", server.output("attributes", host, "rack=a", "old="))
        assert "old" not in server.output("attributes", host, "--remove=old").split()
        assert host in server.output("hosts", "--filter=attribute:rack == a").splitlines()[1]

        assert "drain" in server.command("rm", host).stderr
        assert "It is empty" in server.output("drain", host)
        assert "--undo" in server.output("explain", host)
        server.output("rm", host)
        firsts = [line[0] for line in server.output("hosts").splitlines()[1:]]
        assert len(firsts) == 17
        # Two of them must share a first digit.
        assert "ambiguous" in server.command("drain", max(firsts, key=firsts.count)).stderr
        assert "Did you mean web?" in server.command("logs", "webb").stderr


def test_capacity_is_added_and_removed_in_one_step(daemon):
    server = daemon("server").start()
    ecs, scaling = server.client(), server.client("autoscaling")
    assert server.command("capacity", "add", "pool", "--instance-type=nonesuch").returncode == 1
    assert server.client("ec2").describe_launch_templates()["LaunchTemplates"] == []
    server.output("capacity", "add", "pool", "--instance-type=t3.small", "--max=4")
    (provider,) = ecs.describe_capacity_providers(capacityProviders=["pool"])["capacityProviders"]
    own = provider["autoScalingGroupProvider"]
    assert own["managedScaling"]["status"] == own["managedTerminationProtection"] == "ENABLED"
    assert ecs.describe_clusters()["clusters"][0]["capacityProviders"] == ["pool"]
    assert re.search(r"pool +t3.small +0/0 +0-4 +0 +yes", server.output("capacity"))
    server.output("capacity", "rm", "pool")
    assert ecs.describe_clusters()["clusters"][0]["capacityProviders"] == []
    assert server.client("ec2").describe_launch_templates()["LaunchTemplates"] == []
    groups = scaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    assert all("Delete" in group["Status"] for group in groups)


def test_doctor_finds_what_is_wrong(up):
    assert "FAILED" not in up.output("doctor")
    env = up.env | up.variables() | {"AWS_SECRET_ACCESS_KEY": "x", "DOCKER_HOST": "unix:///absent"}
    done = up.command("doctor", "--json", env=env | {"CONTAINERD_ADDRESS": "/absent"})
    failed = [each["name"] for each in json.loads(done.stdout) if each["state"] == "FAILED"]
    assert (done.returncode, failed) == (
        1,
        ["containerd" if uses_containerd() else "Docker", "server"],
    )


def test_every_command_has_examples_and_is_completed(up):
    commands = re.findall(r"^  (\w+) ", up.output("--help"), re.MULTILINE)
    script = up.output("completions", "bash")
    for command in set(commands) - {
        "up",
        "server",
        "agent",
        "gateway",
        "env",
        "help",
        "completions",
    }:
        text = up.output(command, "--help")
        assert f"Examples:\n  homeport {command}" in text
        assert "--json" in text or command in ("backup", "image", "restore")
        assert f"homeport,{command})" in script
    assert "deploy" in commands
