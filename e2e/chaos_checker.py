"""Judges a recorded run. It knows nothing of how Homeport works, and calls nothing."""

import bisect
import itertools
from collections import Counter, defaultdict

TASK_LABEL = "com.amazonaws.ecs.task-arn"


def violations(record):
    checks = [
        nothing_is_lost,
        no_read_is_stale,
        a_token_starts_one_task,
        one_writer,
        no_healthy_container_is_stopped,
        floods_cause_no_failover,
        all_converges,
    ]
    return [f"{check.__name__}: {fault}" for check in checks for fault in check(record)]


def calls(record, operation, outcomes=("ok",)):
    return [
        it
        for it in record["history"]
        if it.get("operation") == operation and it["what"] in outcomes
    ]


def nothing_is_lost(record):
    for call in calls(record, "register_task_definition"):
        own = call["reply"]["taskDefinition"]
        if (
            record["definitions"].get(own["taskDefinitionArn"])
            != own["containerDefinitions"][0]["name"]
        ):
            yield f"{own['taskDefinitionArn']} is gone, or is another"
    versions = Counter(it["reply"]["Version"] for it in calls(record, "put_parameter"))
    yield from (f"version {version} was given twice" for version, n in versions.items() if n > 1)
    tasks = {task["taskArn"]: task for task in record["tasks"]}
    for call in calls(record, "stop_task"):
        if tasks.get(call["request"]["task"], {}).get("desiredStatus") != "STOPPED":
            yield f"the stop of {call['request']['task']} is forgotten"


def no_read_is_stale(record):
    """Whatever is answered is at least as new as all that was answered before it was asked."""
    seen = [
        (it, it["reply"]["Version"], it["request"]["Value"])
        for it in calls(record, "put_parameter")
    ]
    for it in calls(record, "get_parameter"):
        seen.append((it, it["reply"]["Parameter"]["Version"], it["reply"]["Parameter"]["Value"]))
    seen.sort(key=lambda each: each[0]["ended"])
    ends = [call["ended"] for call, _, _ in seen]
    newest, values = [0, *itertools.accumulate((version for _, version, _ in seen), max)], {}
    for call, version, value in seen:
        if version < (known := newest[bisect.bisect_left(ends, call["began"])]):
            yield f"{call['operation']} gave version {version} after {known}"
        if values.setdefault(version, value) != value:
            yield f"version {version} had two values"
    yield from (
        f"{it['reply']['failures']}"
        for it in calls(record, "describe_tasks")
        if it["reply"]["failures"]
    )
    yield from (it["error"] for it in record["history"] if it["what"] == "refused")


def a_token_starts_one_task(record):
    told, found = defaultdict(set), defaultdict(set)
    for call in calls(record, "run_task"):
        told[call["request"]["clientToken"]] |= {it["taskArn"] for it in call["reply"]["tasks"]}
    for task in record["tasks"]:
        found[task.get("startedBy")].add(task["taskArn"])
    for token, arns in told.items():
        if len(arns) > 1 or found[token] != arns:
            yield f"{token} was answered with {arns}, and started {found[token]}"
    starts = Counter(tasks_of(record, "start"))
    yield from (f"{arn} was started {n} times" for arn, n in starts.items() if n > 1)


def one_writer(record):
    for commit in record["commits"]:
        if commit["epoch"] != commit["lease"]:
            yield f"epoch {commit['epoch']} wrote while {commit['lease']} held the lease"
    for earlier, later in itertools.pairwise(record["commits"]):
        if later["previous"] != earlier["revision"]:
            yield f"revision {later['revision']} does not follow from the one before"


def tasks_of(record, action):
    return [
        it["Actor"]["Attributes"][TASK_LABEL] for it in record["events"] if it["Action"] == action
    ]


def no_healthy_container_is_stopped(record):
    tasks = {task["taskArn"]: task for task in record["tasks"]}
    asked = {it["request"]["task"] for it in calls(record, "stop_task", ("ok", "unknown"))}
    for arn in {*tasks_of(record, "kill"), *tasks_of(record, "die")} - asked:
        task = tasks.get(arn, {})
        group, reason = task.get("group"), task.get("stoppedReason", "")
        is_replaced = group == "service:rolling" and reason.startswith("Scaling activity")
        if not is_replaced and not (group == "family:flood" and reason.startswith("Essential")):
            yield f"{arn} of {group} was stopped: {reason}"


def floods_cause_no_failover(record):
    for flood in (it for it in record["history"] if it["what"] == "flood"):
        if len(set(flood["epochs"])) > 1 or not flood["chunks"]:
            yield f"{flood}"


def all_converges(record):
    for service in record["services"]:
        states = [each["rolloutState"] for each in service["deployments"]]
        if states != ["COMPLETED"] or service["runningCount"] != service["desiredCount"]:
            yield f"{service['serviceName']} is not steady"
    live = [task for task in record["tasks"] if task["lastStatus"] != "STOPPED"]
    for task in live:
        if task["lastStatus"] != task["desiredStatus"]:
            yield f"{task['taskArn']} is {task['lastStatus']}, not {task['desiredStatus']}"
    wanted = sorted(each.get("runtimeId", "") for task in live for each in task["containers"])
    if wanted != sorted(record["containers"]):
        yield f"the tasks have {wanted}, and the hosts run {record['containers']}"
