"""What was acknowledged is kept, and what runs keeps running."""

import itertools
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from botocore.exceptions import BotoCoreError

from containers import facts, kill, remove
from harness import uses_containerd, wait_for
from steps import container, reaches, refused, register, run, runtime_ids, serving


def everything(ecs, operation, key, **filters):
    pages = ecs.get_paginator(operation).paginate(**filters)
    return [item for page in pages for item in page[key]]


def until_cut_off(write, acknowledged):
    try:
        while True:
            acknowledged.append(write())
    except BotoCoreError:
        return


def test_sigkill_during_writes_loses_nothing_and_duplicates_nothing(daemon):
    up = daemon("up").start()
    ecs = up.client()
    ecs.create_service(serviceName="web", taskDefinition=register(ecs, "idle"), desiredCount=3)
    replicas = runtime_ids(serving(ecs, "web", 3))
    started_at = {each: facts(each).started_at for each in replicas}

    numbers, chance = itertools.count(), random.Random(1)
    definitions, clusters, tasks = [], [], []

    def create_cluster():
        return ecs.create_cluster(clusterName=f"c{next(numbers)}")["cluster"]["clusterArn"]

    for turn in range(10):
        with ThreadPoolExecutor() as pool:
            streams = [
                pool.submit(until_cut_off, lambda: register(ecs, "stream"), definitions),
                pool.submit(until_cut_off, lambda: register(ecs, "stream"), definitions),
                pool.submit(until_cut_off, create_cluster, clusters),
            ]
            try:
                # The kill comes at a different point in the start of each task.
                tasks.append(run(ecs, "idle", clientToken=f"turn{turn}"))
                goal = len(definitions) + chance.randint(1, 15 * (turn + 1))
                wait_for(lambda goal=goal: len(definitions) >= goal)
            finally:
                up.stop(signal.SIGKILL)
        for stream in streams:
            stream.result()
        up.start()
        assert run(ecs, "idle", clientToken=f"turn{turn}") == tasks[-1]

    assert len(set(definitions)) == len(definitions)
    assert set(definitions) <= set(everything(ecs, "list_task_definitions", "taskDefinitionArns"))
    assert set(clusters) <= set(everything(ecs, "list_clusters", "clusterArns"))
    assert len(ecs.list_container_instances()["containerInstanceArns"]) == 1

    assert runtime_ids(serving(ecs, "web", 3)) == replicas
    assert {each: facts(each).started_at for each in replicas} == started_at
    standalone = runtime_ids([reaches(ecs, task, "RUNNING") for task in tasks])
    assert up.containers() == up.containers("--all") == replicas | standalone
    assert ecs.list_tasks(desiredStatus="STOPPED")["taskArns"] == []


def test_what_happens_while_homeport_is_down_is_found(daemon):
    up = daemon("up").start()
    ecs = up.client()
    register(ecs, "idle")
    tasks = [reaches(ecs, run(ecs, "idle"), "RUNNING") for _ in range(3)]
    kept, killed, removed = (task["containers"][0]["runtimeId"] for task in tasks)
    assert up.stop() == 0
    assert up.containers() == {kept, killed, removed}

    kill(killed)
    remove(removed)
    up.start()
    assert reaches(ecs, tasks[1]["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 137
    (gone,) = reaches(ecs, tasks[2]["taskArn"], "STOPPED")["containers"]
    assert gone["exitCode"] == 255 if uses_containerd() else gone["reason"]
    assert runtime_ids([reaches(ecs, tasks[0]["taskArn"], "RUNNING")]) == up.containers() == {kept}


@pytest.mark.only_docker
def test_a_full_disk_fails_writes_and_loses_nothing(daemon):
    # The small disk lives in a mount namespace, which this process holds open.
    up = daemon("up")
    up.data.mkdir()
    script = 'mount -t tmpfs -o size=3m tmpfs "$0" && echo mounted && exec cat'
    holder = subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, up.data],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert holder.stdout.readline() == b"mounted\n", "this test needs user namespaces"
    up.wrapper = [
        "nsenter",
        f"--target={holder.pid}",
        "--user",
        "--mount",
        "--preserve-credentials",
    ]
    up.data = Path(f"/proc/{holder.pid}/root{up.data}")
    try:
        fill_and_recover(up)
    finally:
        up.destroy()
        holder.communicate()


def fill_and_recover(up):
    ecs = up.start().client()
    ecs.create_service(serviceName="web", taskDefinition=register(ecs, "idle"), desiredCount=1)
    (first,) = runtime_ids(serving(ecs, "web", 1))
    ballast = up.data / "ballast"
    ballast.write_bytes(bytes(2 << 20))

    acknowledged = []
    large = container(environment=[{"name": "PAD", "value": "x" * 30_000}])
    with refused("ServerException", "disk is full", status=500):
        acknowledged.extend(register(ecs, "large", large) for _ in range(1000))
    assert acknowledged

    def listed():
        return everything(ecs, "list_task_definitions", "taskDefinitionArns", familyPrefix="large")

    assert listed() == acknowledged
    up.stop(signal.SIGKILL)
    up.start()
    assert listed() == acknowledged
    assert up.containers() == {first}

    kill(first)
    ballast.unlink()
    serving(ecs, "web", 1, lambda tasks: runtime_ids(tasks) != {first})
    acknowledged.append(register(ecs, "large", large))
    assert listed() == acknowledged
    assert len(up.containers()) == 1
