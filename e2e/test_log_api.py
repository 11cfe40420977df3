"""CloudWatch Logs' operations."""

import time

import pytest

from steps import invalid, refused


@pytest.fixture(scope="module")
def logs(up):
    return up.client("logs")


def put(logs, group, stream, events):
    events = [{"timestamp": at, "message": message} for at, message in events]
    return logs.put_log_events(logGroupName=group, logStreamName=stream, logEvents=events)


def create(logs, group, *streams):
    logs.create_log_group(logGroupName=group)
    for stream in streams:
        logs.create_log_stream(logGroupName=group, logStreamName=stream)
    return int(time.time() * 1000)


def messages(page):
    return [event["message"] for event in page["events"]]


def test_groups_keep_their_settings(logs, name):
    logs.create_log_group(logGroupName=name, tags={"a": "1"})
    logs.put_retention_policy(logGroupName=name, retentionInDays=7)
    (group,) = logs.describe_log_groups(logGroupNamePrefix=name)["logGroups"]
    arn = group["logGroupArn"]
    assert (group["retentionInDays"], group["arn"]) == (7, f"{arn}:*")
    logs.tag_resource(resourceArn=arn, tags={"b": "2"})
    logs.untag_resource(resourceArn=arn, tagKeys=["a"])
    assert logs.list_tags_for_resource(resourceArn=arn)["tags"] == {"b": "2"}
    with refused("ResourceAlreadyExistsException"):
        logs.create_log_group(logGroupName=name)
    with invalid("retentionInDays"):
        logs.put_retention_policy(logGroupName=name, retentionInDays=2)
    with invalid("name"):
        logs.create_log_group(logGroupName="a b")
    logs.delete_log_group(logGroupName=name)
    with refused("ResourceNotFoundException", name):
        logs.describe_log_streams(logGroupName=name)


def test_events_are_paged_both_ways_and_filtered_across_streams(logs, name):
    now = create(logs, name, "a", "b")
    put(logs, name, "a", [(now + n // 2, f"even {2 * n}") for n in range(5)])
    put(logs, name, "b", [(now - 1, '{"level": "error"}'), (now + 1, "odd")])
    stream = {"logGroupName": name, "logStreamName": "a", "limit": 2}
    last = logs.get_log_events(**stream)
    assert messages(last) == ["even 6", "even 8"]
    before = logs.get_log_events(**stream, nextToken=last["nextBackwardToken"])
    assert messages(before) == ["even 2", "even 4"]
    end = logs.get_log_events(**stream, nextToken=last["nextForwardToken"])
    assert (messages(end), end["nextForwardToken"]) == ([], last["nextForwardToken"])

    def found(**options):
        pages = logs.get_paginator("filter_log_events").paginate(logGroupName=name, **options)
        return [message for page in pages for message in messages(page)]

    assert found(limit=2)[1:] == ["even 0", "even 2", "even 4", "even 6", "odd", "even 8"]
    assert found(filterPattern='{ $.level = "error" }') == ['{"level": "error"}']
    assert found(filterPattern="even -4", startTime=now + 1, endTime=now + 1) == ["even 6"]
    assert found(logStreamNames=["b"], startTime=now) == ["odd"]
    pages = logs.get_paginator("describe_log_streams").paginate(
        logGroupName=name, orderBy="LastEventTime", limit=1
    )
    assert [page["logStreams"][0]["logStreamName"] for page in pages] == ["b", "a"]


def test_bad_batches_and_retention(logs, name):
    now, day = create(logs, name, "s"), 86_400_000
    with invalid("chronological"):
        put(logs, name, "s", [(now, "b"), (now - 1, "a")])
    with invalid("too large"):
        put(logs, name, "s", [(now, "x" * 600_000)] * 2)
    reply = put(logs, name, "s", [(-(2**63), "old"), (now - 3 * day, "kept"), (2**63 - 1, "new")])
    rejected = {"tooOldLogEventEndIndex": 1, "tooNewLogEventStartIndex": 2}
    assert reply["rejectedLogEventsInfo"] == rejected
    put(logs, name, "s", [(now, "fresh")])
    assert messages(logs.filter_log_events(logGroupName=name)) == ["kept", "fresh"]
    logs.put_retention_policy(logGroupName=name, retentionInDays=1)
    assert messages(logs.filter_log_events(logGroupName=name)) == ["fresh"]


def test_a_flood_stays_under_the_cap_and_costs_a_quiet_group_nothing(daemon):
    logs = daemon("server", "--logs-max-size=1m").start().client("logs")
    now = create(logs, "quiet", "s")
    put(logs, "quiet", "s", [(now, "precious")])
    create(logs, "loud", "s")
    for number in range(40):
        put(logs, "loud", "s", [(now + number, f"{number} " + "x" * 100_000)])
    assert sum(group["storedBytes"] for group in logs.describe_log_groups()["logGroups"]) <= 2**20
    assert messages(logs.filter_log_events(logGroupName="quiet")) == ["precious"]
    assert messages(logs.get_log_events(logGroupName="loud", logStreamName="s"))[-1][:3] == "39 "


def test_more_events_at_one_time_than_are_held_at_once_come_in_order(logs, name):
    now, expected = create(logs, name, "s"), [f"{n:03}" + "x" * 100_000 for n in range(120)]
    for first in range(0, 120, 10):
        put(logs, name, "s", [(now, message) for message in expected[first : first + 10]])
    for from_head, order in [(True, ["000", "119"]), (False, ["119", "000"])]:
        found = logs.filter_log_events(
            logGroupName=name, filterPattern="%^(000|119)%", startFromHead=from_head
        )
        assert [message[:3] for message in messages(found)] == order
