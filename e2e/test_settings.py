"""Each setting of a definition reaches its container."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from containers import execute, facts, oci_spec
from harness import docker, inspect, uses_containerd, wait_for
from steps import container, invalid, reaches, register, run, runtime_id, started

pytestmark = pytest.mark.usefixtures("free_host")


def inside(runtime, script):
    return execute(runtime, "sh", "-c", script)


def test_what_a_process_sees(ecs, name):
    linux = {
        "capabilities": {"add": ["SYS_PTRACE"], "drop": ["NET_RAW"]},
        "devices": [{"hostPath": "/dev/zero", "containerPath": "/dev/z", "permissions": ["read"]}],
        "tmpfs": [{"containerPath": "/fast", "size": 3, "mountOptions": ["noexec"]}],
        "sharedMemorySize": 7,
        "initProcessEnabled": True,
        "maxSwap": 8,
        "swappiness": 10,
    }
    app = container(
        hostname="box",
        readonlyRootFilesystem=True,
        linuxParameters=linux,
        ulimits=[{"name": "nofile", "softLimit": 111, "hardLimit": 222}],
        systemControls=[{"namespace": "net.core.somaxconn", "value": "333"}],
        dockerSecurityOptions=["no-new-privileges"],
        dnsServers=["192.0.2.53"],
        dnsSearchDomains=["corp.example"],
        extraHosts=[{"hostname": "db.example", "ipAddress": "192.0.2.7"}],
        interactive=True,
        pseudoTerminal=True,
    )
    runtime = runtime_id(started(ecs, name, app))
    for script, expected in {
        "hostname": "box",
        "touch /x 2>&1 || true": "Read-only file system",
        "grep /fast /proc/mounts": "noexec,relatime,size=3072k",
        "grep /dev/shm /proc/mounts": "size=7168k",
        "head -c 3 /dev/z | wc -c": "3",
        "cat /proc/1/comm": "init",
        "grep 'open files' /proc/1/limits | tr -s ' '": "111 222",
        "cat /proc/sys/net/core/somaxconn": "333",
        "grep NoNewPrivs /proc/1/status": "1",
        "sort /etc/resolv.conf | grep -v '^#'": "nameserver 192.0.2.53\nsearch corp.example",
        "cat /etc/hosts": "192.0.2.7\tdb.example",
        "readlink /proc/1/fd/0": "/dev/pts/0",
        "echo $AWS_REGION $AWS_EXECUTION_ENV": "us-east-1 AWS_ECS_EC2",
    }.items():
        assert expected in inside(runtime, script), script
    capabilities = int(inside(runtime, "grep CapBnd /proc/1/status").split()[1], 16)
    assert (capabilities >> 19 & 1, capabilities >> 13 & 1) == (1, 0)

    if uses_containerd():
        memory = oci_spec(runtime)["linux"]["resources"]["memory"]
        assert (memory["swap"], memory["swappiness"] or 10) == ((16 + 8) << 20, 10)
        return
    found = inspect(runtime)
    assert found["Config"]["OpenStdin"]
    assert found["HostConfig"]["Devices"][0]["CgroupPermissions"] == "r"
    assert found["HostConfig"]["MemorySwap"] == (16 + 8) << 20
    # Docker drops it under cgroup v2, which has no such knob.
    assert found["HostConfig"]["MemorySwappiness"] in (10, None)


def test_no_network(ecs, name):
    task = started(ecs, name, container(disableNetworking=True))
    assert "eth0" not in inside(runtime_id(task), "ls /sys/class/net")


@pytest.mark.only_docker
def test_privilege(ecs, name):
    # A machine that is itself confined cannot start it, so this goes only as far as the request.
    arn = run(ecs, register(ecs, name, container("true", privileged=True)))
    assert inspect(runtime_id(reaches(ecs, arn, "STOPPED")))["HostConfig"]["Privileged"]


@pytest.mark.only_containerd
def test_a_privileged_container_has_the_hosts_devices_and_no_filter(ecs, name):
    runtime = runtime_id(started(ecs, name, container(privileged=True)))
    script = "grep Seccomp: /proc/1/status; ls /dev/kmsg; mount -t tmpfs own /tmp"
    assert inside(runtime, script).split() == ["Seccomp:", "0", "/dev/kmsg"]


def test_a_host_that_forbids_privilege_or_a_log_driver_takes_no_such_task(daemon):
    env = {"ECS_DISABLE_PRIVILEGED": "true", "ECS_AVAILABLE_LOGGING_DRIVERS": '["json-file"]'}
    ecs = daemon("up", env=env).start().client()
    for settings, lacked in [
        ({"privileged": True}, "privileged-container"),
        ({"logConfiguration": {"logDriver": "syslog"}}, "logging-driver.syslog"),
    ]:
        reply = ecs.run_task(taskDefinition=register(ecs, "app", container(**settings)))
        assert lacked in reply["failures"][0]["detail"]


@pytest.mark.only_docker
def test_logs_rotate_unless_the_definition_says_how(ecs, name):
    own = {"logDriver": "json-file", "options": {"max-size": "1k"}}
    elsewhere = {"logDriver": "syslog", "options": {"syslog-address": "udp://127.0.0.1:9"}}
    logs = [{}, {"logConfiguration": own}, {"logConfiguration": elsewhere}]
    task = started(ecs, name, *[container(name=f"c{n}", **log) for n, log in enumerate(logs)])
    usual, small, other = (
        inspect(runtime_id(task, n))["HostConfig"]["LogConfig"] for n in range(3)
    )
    assert usual["Type"] != "json-file" or usual["Config"] == {"max-size": "10m", "max-file": "3"}
    assert small["Config"]["max-size"] == "1k"
    assert other == {"Type": "syslog", "Config": elsewhere["options"]}


def mount(volume, read_only=False):
    return {"sourceVolume": volume, "containerPath": f"/{volume}", "readOnly": read_only}


def test_each_kind_of_volume_and_what_is_left_of_it(daemon, tmp_path, request):
    up = daemon("up", env={"ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION": "0s"}).start()
    ecs, kept = up.client(), f"kept-{up.identity()['id']}"
    request.addfinalizer(lambda: docker("volume", "rm", "--force", kept))
    (tmp_path / "file").write_text("from the host")
    own = {"driver": "local", "driverOpts": {"type": "tmpfs", "device": "tmpfs"}}
    volumes = [
        {"name": "host", "host": {"sourcePath": str(tmp_path)}},
        {"name": "scratch"},
        {"name": "own", "dockerVolumeConfiguration": own},
        {"name": kept, "dockerVolumeConfiguration": {"scope": "shared", "autoprovision": True}},
    ]
    mounts = [mount("host", True), mount("scratch"), mount("own"), mount(kept)]
    reader = container(name="reader", volumesFrom=[{"sourceContainer": "app", "readOnly": True}])
    task = started(ecs, "volumes", container(mountPoints=mounts), reader, volumes=volumes)

    inside(runtime_id(task), "echo shared > /scratch/note")
    assert inside(runtime_id(task, 1), "cat /scratch/note /host/file") == "shared\nfrom the host"
    assert "Read-only" in inside(runtime_id(task, 1), "touch /scratch/x 2>&1 || true")
    assert "Read-only" in inside(runtime_id(task), "touch /host/x 2>&1 || true")
    assert inside(runtime_id(task), "grep /own /proc/mounts").startswith("tmpfs")

    def left():
        names = docker("volume", "ls", "--quiet").split()
        names += [it.name for it in up.data.glob("agent/containerd/volumes/*")]
        return [name for name in names if task["taskArn"][-32:] in name or name == kept]

    assert len(left()) == 3
    ecs.stop_task(task=task["taskArn"])
    wait_for(lambda: left() == [kept])


def test_a_shared_volume_that_is_not_there_is_named(ecs, name):
    volumes = [{"name": name, "dockerVolumeConfiguration": {"scope": "shared"}}]
    register(ecs, name, container(mountPoints=[mount(name)]), volumes=volumes)
    task = reaches(ecs, run(ecs, name), "STOPPED")
    assert task["stoppedReason"].startswith("ResourceInitializationError")
    assert f"has no volume '{name}'" in task["stoppedReason"]


def test_efs_and_s3_are_mapped_or_say_how(ecs, daemon, tmp_path):
    (tmp_path / "efs" / "sub").mkdir(parents=True)
    (tmp_path / "efs" / "sub" / "file").write_text("mapped")
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket" / "a.env").write_bytes(b"\xef\xbb\xbfA=first\r\nOWN=file\r\n")
    (tmp_path / "bucket" / "b.env").write_text("A=second\nB=two words")
    files = [{"type": "s3", "value": f"arn:aws:s3:::bucket/{each}.env"} for each in "ab"]
    with_files = {"environmentFiles": files, "environment": [{"name": "OWN", "value": "wins"}]}
    efs = {"fileSystemId": "fs-1", "rootDirectory": "/sub", "transitEncryption": "ENABLED"}
    volumes = [{"name": "efs", "efsVolumeConfiguration": efs}]

    for app, settings, setting in [
        (container(**with_files), {}, "HOMEPORT_S3_DIRECTORY"),
        (container(mountPoints=[mount("efs")]), {"volumes": volumes}, "HOMEPORT_EFS_VOLUMES"),
    ]:
        task = reaches(ecs, run(ecs, register(ecs, "unmapped", app, **settings)), "STOPPED")
        assert (task["stopCode"], setting in task["stoppedReason"]) == ("TaskFailedToStart", True)

    places = json.dumps({"fs-1": str(tmp_path / "efs"), "fs-2": "127.0.0.1:/export soft,port=9"})
    env = {"HOMEPORT_S3_DIRECTORY": str(tmp_path), "HOMEPORT_EFS_VOLUMES": places}
    ecs = daemon("up", env=env).start().client()
    task = started(
        ecs, "mapped", container(mountPoints=[mount("efs")], **with_files), volumes=volumes
    )
    assert (
        inside(runtime_id(task), 'echo "$A $B $OWN $(cat /efs/file)"')
        == "first two words wins mapped"
    )

    # No NFS server is here, so this goes only as far as the volume that Docker is asked for.
    volumes = [{"name": "efs", "efsVolumeConfiguration": {"fileSystemId": "fs-2"}}]
    arn = run(ecs, register(ecs, "nfs", container(mountPoints=[mount("efs")]), volumes=volumes))
    task = reaches(ecs, arn, "STOPPED")
    if uses_containerd():
        assert "mount" in task["stoppedReason"]
        return
    options = inspect(f"ecs-nfs-1-efs-{arn[-32:]}")["Options"]
    assert options == {"type": "nfs", "o": "addr=127.0.0.1,soft,port=9", "device": ":/export"}


def test_app_mesh_and_ebs_are_refused_at_launch(ecs, name):
    for settings, word in [
        ({"proxyConfiguration": {"containerName": "app"}}, "App Mesh"),
        ({"volumes": [{"name": "disk", "configuredAtLaunch": True}]}, "EBS"),
    ]:
        register(ecs, name, **settings)
        with invalid(word):
            ecs.run_task(taskDefinition=name)
        with invalid(word):
            ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=1)


def test_a_link_and_a_range_of_ports(ecs, name):
    ranges = [{"containerPortRange": "7000-7003", "protocol": "udp"}]
    task = started(
        ecs, name, container(links=["db:store"]), container(name="db", portMappings=ranges)
    )
    address = facts(runtime_id(task, 1)).address
    assert f"{address}\tstore" in inside(runtime_id(task), "cat /etc/hosts")

    (binding,) = task["containers"][1]["networkBindings"]
    assert (binding["containerPortRange"], binding["protocol"]) == ("7000-7003", "udp")
    first, last = map(int, binding["hostPortRange"].split("-"))
    if uses_containerd():
        rules = subprocess.check_output(["nft", "list", "ruleset"], text=True)
        assert all(f"udp . {first + n} : {address} . {7000 + n}" in rules for n in range(4))
    else:
        ports = inspect(runtime_id(task, 1))["NetworkSettings"]["Ports"]
        bound = [int(ports[f"{port}/udp"][0]["HostPort"]) for port in range(7000, 7004)]
        assert bound == list(range(first, last + 1))


@pytest.mark.parametrize("kind", ["pid", "ipc"])
@pytest.mark.parametrize("mode", ["task", "host", None])
def test_namespaces(ecs, name, kind, mode):
    settings = {f"{kind}Mode": mode} if mode else {}
    task = started(ecs, name, container(), container(name="b"), **settings)
    assert len(task["containers"]) == 2
    first, second = (
        inside(runtime_id(task, n), f"readlink /proc/self/ns/{kind}") for n in range(2)
    )
    assert (first == second) == bool(mode)
    if uses_containerd():
        assert (first == os.readlink(f"/proc/self/ns/{kind}")) == (mode == "host")
    else:
        asked = inspect(runtime_id(task))["HostConfig"][f"{kind.title()}Mode"]
        assert (asked == "host") == (mode == "host")


def test_the_holder_reaps_orphans(ecs, name):
    runtime = runtime_id(started(ecs, name, container(), pidMode="task"))
    assert inside(runtime, "cat /proc/1/comm") == "holder"
    orphan = inside(runtime, "sh -c 'sleep 0.2 >/dev/null & echo $!'")
    wait_for(lambda: inside(runtime, f"test -e /proc/{orphan} || echo gone"))


@pytest.mark.usefixtures("root")
def test_a_task_limit_is_on_the_sum_of_its_containers(ecs, name):
    task = started(
        ecs, name, container(memory=None), container(name="b", memory=None), cpu="512", memory="64"
    )

    def parent_of(runtime):
        if uses_containerd():
            return oci_spec(runtime)["linux"]["cgroupsPath"].rpartition("/")[0]
        return inspect(runtime)["HostConfig"]["CgroupParent"]

    (parent,) = {parent_of(runtime_id(task, n)) for n in range(2)}
    root = Path("/sys/fs/cgroup")
    pattern = f"homeport.slice/{parent}" if parent.endswith(".slice") else parent[1:]
    directories = [*root.glob(pattern), *root.glob(f"*/{pattern}")]

    def read(*names):
        files = [directory / name for directory in directories for name in names]
        return next(file.read_text().split()[0] for file in files if file.exists())

    assert read("memory.limit_in_bytes", "memory.max") == str(64 << 20)
    assert read("cpu.cfs_quota_us", "cpu.max") == "50000"
    ecs.stop_task(task=task["taskArn"])
    wait_for(lambda: not any(directory.exists() for directory in directories))


@pytest.mark.only_docker
def test_gpus_are_requested_by_id_and_what_never_started_is_removed(daemon):
    up = daemon("up", env={"HOMEPORT_GPUS": '["GPU-a", "GPU-b", "GPU-c"]'}).start()
    ecs = up.client()
    register(ecs, "gpu", container(resourceRequirements=[{"type": "GPU", "value": "2"}]))
    reply = ecs.run_task(taskDefinition="gpu", count=2)
    assert [failure["reason"] for failure in reply["failures"]] == ["RESOURCE:GPU"]
    assert reply["tasks"][0]["containers"][0]["gpuIds"] == ["GPU-a", "GPU-b"]

    # No such GPU is here, so the container is created and cannot start.
    task = reaches(ecs, reply["tasks"][0]["taskArn"], "STOPPED")
    assert task["containers"][0]["reason"].startswith("CannotStartContainerError")
    (request,) = inspect(runtime_id(task))["HostConfig"]["DeviceRequests"]
    assert (request["DeviceIDs"], request["Capabilities"]) == (["GPU-a", "GPU-b"], [["gpu"]])

    up.stop()
    assert up.containers("--all") == {runtime_id(task)}
    up.env["ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION"] = "0s"
    up.start()
    wait_for(lambda: not up.containers("--all"))
