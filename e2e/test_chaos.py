"""Each of `make chaos`'s faults once, and whether its checker can fail."""

import copy

import pytest

from chaos import record_run
from chaos_checker import calls, violations

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def record(root, tmp_path_factory):
    return record_run(tmp_path_factory.mktemp("chaos"), seed=1, faults=13)


def test_every_promise_holds(record):
    assert violations(record) == []
    assert len({each["epoch"] for each in record["commits"]}) > 3


def steady_container_dies(record):
    task = next(it for it in record["tasks"] if it["group"] == "service:steady")
    label = {"com.amazonaws.ecs.task-arn": task["taskArn"]}
    record["events"].append({"Action": "die", "Actor": {"Attributes": label}})


SPOILINGS = {
    "nothing_is_lost": lambda it: it["definitions"].clear(),
    "no_read_is_stale": lambda it: calls(it, "get_parameter")[-1]["reply"]["Parameter"].update(
        Version=0
    ),
    "a_token_starts_one_task": lambda it: calls(it, "run_task")[0]["reply"]["tasks"].append(
        {"taskArn": ""}
    ),
    "one_writer": lambda it: it["commits"][-1].update(epoch=1),
    "no_healthy_container_is_stopped": steady_container_dies,
    "floods_cause_no_failover": lambda it: it["history"].append(
        {"what": "flood", "epochs": [1, 2]}
    ),
    "all_converges": lambda it: it["containers"].pop(),
}


@pytest.mark.parametrize("check", SPOILINGS)
def test_the_checker_sees_a_record_that_is_spoilt(record, check):
    spoilt = copy.deepcopy(record)
    SPOILINGS[check](spoilt)
    assert {each.split(":")[0] for each in violations(spoilt)} == {check}


def test_a_stop_under_way_is_unfinished_and_not_lost(record):
    spoilt = copy.deepcopy(record)
    stopped = calls(spoilt, "stop_task")[-1]["request"]["task"]
    task = next(it for it in spoilt["tasks"] if it["taskArn"] == stopped)
    task["lastStatus"] = "RUNNING"
    spoilt["containers"] += [each.get("runtimeId", "") for each in task["containers"]]
    assert violations(spoilt) == [f"all_converges: {stopped} is RUNNING, not STOPPED"]
    task["desiredStatus"] = "RUNNING"
    assert violations(spoilt) == [f"nothing_is_lost: the stop of {stopped} is forgotten"]
