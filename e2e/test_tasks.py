"""Tasks in real containers."""

import socket
import time

import pytest

from containers import execute, is_running, kill, last_line
from harness import IDLE, IMAGE, docker, docker_events, free_port, http_get, inspect, wait_for
from steps import (
    PREFIX,
    WEB,
    container,
    describe,
    host_port,
    invalid,
    reaches,
    refused,
    register,
    run,
    runtime_id,
    started,
)

pytestmark = pytest.mark.usefixtures("free_host")


def test_a_task_shows_its_exit_code_and_its_times_in_order(ecs, name):
    task = reaches(ecs, run(ecs, register(ecs, name, container("exit 42"))), "STOPPED")
    assert task["containers"][0]["exitCode"] == 42
    assert task["stopCode"] == "EssentialContainerExited"
    assert task["stoppedReason"] == "Essential container in task exited"
    assert (task["desiredStatus"], task["group"]) == ("STOPPED", f"family:{name}")
    times = [task[key] for key in ["createdAt", "startedAt", "stoppingAt", "stoppedAt"]]
    assert times == sorted(times)


@pytest.mark.only_docker
def test_settings_and_overrides_reach_docker(ecs, name):
    awkward = "two words; $(reboot) 'é'\n"
    definition = container(
        entryPoint=["sh", "-c"],
        command=["exit 1"],
        environment=[{"name": "KEPT", "value": awkward}, {"name": "MODE", "value": "old"}],
        cpu=100,
        memory=32,
        memoryReservation=16,
        user="1000:1000",
        workingDirectory="/tmp",
        dockerLabels={"team": "blue"},
    )
    override = {
        "name": "app",
        "command": [IDLE],
        "environment": [{"name": "MODE", "value": "new"}],
        "memory": 48,
    }
    register(ecs, name, definition, cpu="0.25 vCPU")
    task = reaches(ecs, run(ecs, name, overrides={"containerOverrides": [override]}), "RUNNING")
    assert task["overrides"]["containerOverrides"] == [override]

    found = inspect(task["containers"][0]["runtimeId"])
    config, host = found["Config"], found["HostConfig"]
    assert (config["Entrypoint"], config["Cmd"]) == (["sh", "-c"], [IDLE])
    assert {f"KEPT={awkward}", "MODE=new"} <= set(config["Env"])
    assert (config["User"], config["WorkingDir"]) == ("1000:1000", "/tmp")
    assert config["Labels"]["team"] == "blue"
    assert config["Labels"]["com.amazonaws.ecs.task-arn"] == task["taskArn"]
    assert (host["CpuShares"], host["CpuQuota"] / host["CpuPeriod"]) == (100, 0.25)
    assert (host["Memory"], host["MemoryReservation"]) == (48 << 20, 16 << 20)


@pytest.mark.only_docker
def test_a_container_over_its_memory_limit_is_killed_and_says_so(ecs, name):
    # Docker can miss it just after the start or just before the exit, so the test gives both words.
    after = "until test -e /{}; do sleep 0.1; done"
    hog = container(
        f"{after.format('go')}; tail /dev/zero; code=$?; {after.format('end')}; exit $code"
    )
    task, began = started(ecs, name, hog), time.time()
    execute(runtime_id(task), "touch", "/go")
    wait_for(
        lambda: docker_events(began, f"--filter=container={runtime_id(task)}", "--filter=event=oom")
    )
    docker("exec", "--detach", runtime_id(task), "touch", "/end")
    found = reaches(ecs, task["taskArn"], "STOPPED")["containers"][0]
    assert found["exitCode"] == 137
    assert found["reason"].startswith("OutOfMemoryError")


@pytest.mark.only_containerd
def test_limits_reach_the_cgroup_and_a_kill_for_memory_says_so(ecs, name):
    files = "memory/memory.limit_in_bytes memory.max cpu/cpu.cfs_quota_us cpu.max"
    task = started(ecs, name, container(memory=48), cpu="256")
    shown = execute(runtime_id(task), "sh", "-c", f"cd /sys/fs/cgroup; cat {files} 2>&- || true")
    assert shown.split()[:2] == [str(48 << 20), "25000"]
    arn = run(ecs, register(ecs, name, container("exec tail /dev/zero")))
    assert reaches(ecs, arn, "STOPPED")["containers"][0]["reason"].startswith("OutOfMemoryError")


def test_dynamic_ports_differ_and_answer(ecs, name):
    mappings = [{"containerPort": 80}, {"containerPort": 53, "protocol": "udp"}]
    register(ecs, name, container(WEB.format(80), portMappings=mappings))
    launched = ecs.run_task(taskDefinition=name, count=2)["tasks"]
    ports = set()
    for task in [reaches(ecs, task["taskArn"], "RUNNING") for task in launched]:
        app = task["containers"][0]
        bindings = {each["protocol"]: each["hostPort"] for each in app["networkBindings"]}
        assert set(bindings) == {"tcp", "udp"}
        url = f"http://127.0.0.1:{bindings['tcp']}/"
        assert wait_for(lambda url=url: http_get(url)) == (200, app["runtimeId"][:12] + "\n")
        ports.add(bindings["tcp"])
    assert len(ports) == 2


@pytest.mark.parametrize("mode", ["bridge", "host"])
def test_a_fixed_port_answers_and_is_held_until_the_task_stops(ecs, name, mode):
    port = free_port()
    mappings = [{"containerPort": port, "hostPort": port}]
    register(ecs, name, container(WEB.format(port), portMappings=mappings), networkMode=mode)
    first = reaches(ecs, run(ecs, name), "RUNNING")
    assert host_port(first) == port
    assert wait_for(lambda: http_get(f"http://127.0.0.1:{port}/"))[0] == 200

    second = ecs.run_task(taskDefinition=name)
    assert (second["tasks"], second["failures"][0]["reason"]) == ([], "RESOURCE:PORTS")
    ecs.stop_task(task=first["taskArn"])
    reaches(ecs, first["taskArn"], "STOPPED")
    reaches(ecs, run(ecs, name), "RUNNING")


def test_a_port_that_another_program_holds_fails_the_task(ecs, name):
    with socket.create_server(("0.0.0.0", free_port())) as holder:
        mappings = [{"containerPort": 80, "hostPort": holder.getsockname()[1]}]
        register(ecs, name, container(portMappings=mappings))
        task = reaches(ecs, run(ecs, name), "STOPPED")
    assert task["stopCode"] == "TaskFailedToStart"
    assert "address already in use" in task["containers"][0]["reason"].lower()


def test_only_an_essential_container_ends_its_task(ecs, name):
    helper = container("exit 3", name="helper", essential=False)
    arn = run(ecs, register(ecs, name, container(), container(name="side"), helper))
    reaches(ecs, arn, "RUNNING")
    wait_for(lambda: describe(ecs, arn)["containers"][2].get("exitCode") == 3)
    task = describe(ecs, arn)
    assert task["desiredStatus"] == "RUNNING"

    kill(task["containers"][0]["runtimeId"])
    task = reaches(ecs, arn, "STOPPED")
    assert task["containers"][0]["exitCode"] == 137
    assert not is_running(runtime_id(task, 1))


@pytest.mark.parametrize(("trap", "code"), [("exit 5", 5), ("", 137)])
def test_stop_sends_sigterm_and_kills_after_the_timeout(ecs, name, trap, code):
    script = f"trap '{trap}' TERM; echo ready; sleep 3600 & wait"
    arn = run(ecs, register(ecs, name, container(script, stopTimeout=2)))
    runtime = reaches(ecs, arn, "RUNNING")["containers"][0]["runtimeId"]
    wait_for(lambda: last_line(runtime))
    assert ecs.stop_task(task=arn, reason="enough")["task"]["desiredStatus"] == "STOPPED"
    task = reaches(ecs, arn, "STOPPED")
    assert (task["stopCode"], task["stoppedReason"]) == ("UserInitiated", "enough")
    assert task["containers"][0]["exitCode"] == code


def test_tasks_stopped_as_they_start_leave_nothing_running(up, ecs, name):
    launched = ecs.run_task(taskDefinition=register(ecs, name, container(stopTimeout=1)), count=5)
    for task in launched["tasks"]:
        ecs.stop_task(task=task["taskArn"])
    for task in launched["tasks"]:
        assert reaches(ecs, task["taskArn"], "STOPPED")["stopCode"] == "UserInitiated"
    assert up.containers() == set()


def test_a_command_that_does_not_exist_fails_to_start(ecs, name):
    task = reaches(ecs, run(ecs, register(ecs, name, container(command=["/nope"]))), "STOPPED")
    assert task["stopCode"] == "TaskFailedToStart"
    assert task["containers"][0]["reason"].startswith("CannotStartContainerError")
    assert "/nope" in task["containers"][0]["reason"]


def test_a_client_token_starts_its_tasks_once(ecs, name):
    first = run(ecs, register(ecs, name), clientToken=name)
    again = run(ecs, f"{PREFIX}:task-definition/{name}:1", clientToken=name, cluster="default")
    assert ecs.list_tasks(family=name)["taskArns"] == [first] == [again]
    with refused("ConflictException") as caught:
        run(ecs, name, clientToken=name, count=2)
    assert caught.value.response["resourceIds"] == [first]


def test_a_host_is_charged_and_never_overfilled(ecs, name):
    def free():
        arns = ecs.list_container_instances()["containerInstanceArns"]
        host = ecs.describe_container_instances(containerInstances=arns)["containerInstances"][0]
        return {each["name"]: each["integerValue"] for each in host["remainingResources"]}

    before = free()
    share = before["MEMORY"] * 2 // 5
    reply = ecs.run_task(taskDefinition=register(ecs, name, container(memory=share)), count=3)
    assert len(reply["tasks"]) == 2
    assert [failure["reason"] for failure in reply["failures"]] == ["RESOURCE:MEMORY"]
    assert free()["MEMORY"] == before["MEMORY"] - 2 * share


def test_start_task_and_the_filters_of_list_tasks(ecs, name):
    (host,) = ecs.list_container_instances()["containerInstanceArns"]
    register(ecs, name, tags=[{"key": "team", "value": "blue"}])
    reply = ecs.start_task(
        taskDefinition=name,
        containerInstances=[host, "f" * 32],
        startedBy=name,
        propagateTags="TASK_DEFINITION",
        enableECSManagedTags=True,
    )
    assert [failure["reason"] for failure in reply["failures"]] == ["MISSING"]
    mine, other = reply["tasks"][0]["taskArn"], run(ecs, register(ecs, name + "2"))
    assert {tag["key"] for tag in describe(ecs, mine)["tags"]} == {"team", "aws:ecs:clusterName"}

    assert ecs.list_tasks(startedBy=name)["taskArns"] == [mine]
    assert ecs.list_tasks(family=name + "2")["taskArns"] == [other]
    assert ecs.list_tasks(launchType="FARGATE")["taskArns"] == []
    assert ecs.list_tasks(desiredStatus="PENDING")["taskArns"] == []
    pages = ecs.get_paginator("list_tasks").paginate(
        containerInstance=host, PaginationConfig={"PageSize": 1}
    )
    assert [page["taskArns"] for page in pages] == [[arn] for arn in sorted([mine, other])]


def test_a_setting_that_no_host_offers_is_named(ecs, name):
    register(ecs, name, container(dockerLabels={"homeport.x": "y"}), enableFaultInjection=True)
    (failure,) = ecs.run_task(taskDefinition=name)["failures"]
    assert failure["reason"] == "ATTRIBUTE"
    assert "enableFaultInjection, the label homeport.x of container 'app'" in failure["detail"]


def test_requests_that_start_nothing(ecs, name):
    register(ecs, name)
    for settings, word in [
        ({"count": 11}, "count"),
        ({"launchType": "FARGATE"}, "awsvpc"),
        ({"platformVersion": "LATEST"}, "platform version"),
        ({"overrides": {"containerOverrides": [{"name": "other"}]}}, "other"),
        ({"overrides": {"containerOverrides": [{"name": "app", "memory": -1}]}}, "memory"),
        ({"clientToken": "a b"}, "clientToken"),
        ({"cluster": ecs.create_cluster(clusterName=name)["cluster"]["clusterArn"]}, "No Cont"),
    ]:
        with invalid(word):
            ecs.run_task(taskDefinition=name, **settings)
    with refused("ClusterNotFoundException"):
        ecs.run_task(taskDefinition=name, cluster="nowhere")
    with refused("ClientException", "not found"):
        ecs.run_task(taskDefinition="nothing")
    ecs.deregister_task_definition(taskDefinition=f"{name}:1")
    with invalid("inactive"):
        ecs.run_task(taskDefinition=f"{name}:1")
    assert ecs.list_tasks()["taskArns"] == []


def test_blank_settings_are_no_settings(ecs, name):
    register(ecs, name, container(image=IMAGE, entryPoint=[], links=[], privileged=False))
    arn = run(ecs, name, placementStrategy=[], enableExecuteCommand=False, platformVersion="")
    assert reaches(ecs, arn, "RUNNING")["launchType"] == "EC2"
