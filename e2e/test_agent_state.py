"""The agent's own files: damaged, newer, or from before a reboot."""

import json

from harness import docker
from steps import container, describe, reaches, runtime_id, started


def file_of(up, task):
    return up.data / "agent" / "tasks" / f"{task['taskArn'][-32:]}.json"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_corrupt_file_is_kept_and_disturbs_no_container(daemon):
    up = daemon("up").start()
    ecs = up.client()
    tasks = [started(ecs, "idle", container()) for _ in range(2)]
    up.stop()
    cut = file_of(up, tasks[0]).read_bytes()[:100]
    file_of(up, tasks[0]).write_bytes(cut)

    up.start()
    (kept,) = (up.data / "agent" / "tasks").glob("*.damaged-*")
    assert kept.read_bytes() == cut
    assert f"it is kept as {kept}" in up.log.read_text()
    assert up.containers() == {runtime_id(task) for task in tasks}
    ecs.stop_task(task=tasks[0]["taskArn"])
    assert reaches(ecs, tasks[0]["taskArn"], "STOPPED")["containers"][0]["exitCode"] == 0
    assert up.containers() == {runtime_id(tasks[1])}


def test_a_newer_format_is_refused_and_nothing_is_touched(daemon):
    up = daemon("up").start()
    newer, damaged = (started(up.client(), "idle", container()) for _ in range(2))
    up.stop()
    edit(file_of(up, newer), lambda content: content.update(format=2))
    file_of(up, damaged).write_text("{")

    def files():
        return {
            path: path.read_bytes() for path in (up.data / "agent").rglob("*") if path.is_file()
        }

    before = files()
    assert up.launch().wait(30) == 1
    assert "it has format 2, and this agent reads up to 1" in up.log.read_text()
    assert (files(), len(up.containers())) == (before, 2)


def test_after_a_reboot_tasks_are_stopped_with_that_cause(daemon):
    up = daemon("up").start()
    ecs = up.client()
    task = started(ecs, "idle", container(restartPolicy={"enabled": True}))
    up.stop()
    docker("kill", runtime_id(task))
    edit(file_of(up, task), lambda content: content["record"].update(boot_id="the boot before"))
    up.start()
    reaches(ecs, task["taskArn"], "STOPPED")
    assert describe(ecs, task["taskArn"])["stoppedReason"] == "The host rebooted"
