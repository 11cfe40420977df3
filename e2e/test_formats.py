"""What a release has stored must open in every later one."""

import contextlib
import hashlib
import json
import sqlite3
import time

import pytest

from harness import ROOT, wait_for
from steps import describe, service, serving

LAYOUT_1 = """
CREATE TABLE records (
    kind TEXT NOT NULL, key TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, key)
) STRICT;
CREATE TABLE head (revision INTEGER NOT NULL) STRICT;
INSERT INTO head VALUES (20);
PRAGMA user_version = 1;
"""
HISTORY_1 = """
CREATE TABLE entries (
    kind TEXT NOT NULL, key TEXT NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
CREATE INDEX entries_by_age ON entries (kind, at);
PRAGMA user_version = 1;
"""
OLD_TASK = "1" * 32
SUMMARY_1 = {
    "service": None,
    "instance": "2" * 32,
    "family": "job",
    "started_by": "old",
    "launch_type": "EC2",
}


def store_records(server, *samples):
    directory = server.data / "server"
    directory.mkdir(parents=True)
    golden = ROOT / "crates/control/tests/golden"
    lines = [line for each in samples for line in (golden / each).read_text().splitlines()]
    with contextlib.closing(sqlite3.connect(directory / "homeport.db")) as store, store:
        store.executescript(LAYOUT_1)
        store.executemany("INSERT INTO records VALUES (?, ?, ?)", [x.split("\t") for x in lines])
    return directory, lines


def test_format_1_opens(daemon):
    server = daemon("server")
    directory, lines = store_records(server, "records-v1.tsv")
    (directory / "root-key.json").write_text('{"accessKeyId": "OLD", "secretAccessKey": "old"}')
    job = next(x.split("\t") for x in lines if x.startswith("task\t") and '"cron"' in x)
    bodies = {
        "stopped-task": job[2].replace(job[1], OLD_TASK),
        "stopped-task-summary": json.dumps(SUMMARY_1),
    }
    with contextlib.closing(sqlite3.connect(directory / "history.db")) as history, history:
        history.executescript(HISTORY_1)
        rows = [(kind, f"default/{OLD_TASK}", 2**62, body) for kind, body in bodies.items()]
        history.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)

    key = {"aws_access_key_id": "OLD", "aws_secret_access_key": "old"}
    ecs = server.start().client(**key)
    assert service(ecs, "web")["tags"] == [{"key": "team", "value": "blue"}]
    (task,) = serving(ecs, "web", 1)
    assert task["containers"][0]["networkBindings"][0]["hostPort"] == 28080
    rich = ecs.describe_task_definition(taskDefinition="rich")["taskDefinition"]
    assert rich["volumes"] == [{"name": "v", "host": {"sourcePath": "/srv"}}]
    assert ecs.describe_clusters(clusters=["edge"])["clusters"][0]["status"] == "ACTIVE"
    (group,) = server.client("autoscaling", **key).describe_auto_scaling_groups(
        AutoScalingGroupNames=["pool"]
    )["AutoScalingGroups"]
    assert group["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"] == [
        {"InstanceType": "m5.large"}
    ]
    (old,) = ecs.list_tasks(desiredStatus="STOPPED", startedBy="old")["taskArns"]
    assert describe(ecs, old)["containers"][0]["exitCode"] == 3


def test_keys_secrets_and_the_audit_log_of_format_1_open(daemon):
    server, samples = daemon("server"), ROOT / "e2e/fixtures/access-v1"
    directory, _ = store_records(server, "records-v1.tsv", "access-v1.tsv")
    (directory / "sealing.key").write_text((samples / "sealing.txt").read_text())
    with contextlib.closing(sqlite3.connect(directory / "audit.db")) as audit:
        audit.executescript(HISTORY_1 + (samples / "audit.sql").read_text())
    assert "user/bots/ci" in server.start().output("audit")
    key = {
        "aws_access_key_id": "HPAK15B1U0UFKD2LKVLL",
        "aws_secret_access_key": "KWujk0Gu5DsYpWXu6rKQJ8Tes1EPzX36vd1v/+FB",
    }
    read = server.client("secretsmanager", **key).get_secret_value
    assert read(SecretId="db", VersionStage="AWSPREVIOUS")["SecretString"] == "first"
    found = server.client("ssm", **key).get_parameter(Name="/app/url", WithDecryption=True)
    assert found["Parameter"]["Value"] == "third"

    agent = daemon("agent")
    (agent.data / "agent").mkdir(parents=True)
    held = (samples / "host-key.json").read_text().replace("http://127.0.0.1:20010", server.url)
    (agent.data / "agent/host-key.json").write_text(held)
    agent.start()
    wait_for(lambda: "is connected" in agent.log.read_text())
    assert "f03674f35b1412e2d676da61d05459e2" in agent.log.read_text()


def test_rules_scaling_and_metrics_of_format_1_open(daemon):
    server = daemon("server")
    directory, _ = store_records(server, "automation-v1.tsv")
    metric = {"dimensions": {}, "name": "Load", "namespace": "app"}
    key = hashlib.sha256(json.dumps(metric, separators=(",", ":")).encode()).hexdigest()[:24]
    at = (int(time.time()) // 600 - 6) * 600_000
    stats = {"bins": [[0, 1], [14, 1]], "count": 2, "max": 2, "min": 1, "sum": 3}
    rows = [
        ("metric-name", key, at, [metric, None, at]),
        ("metric", f"{key}/{at:015}", at, [[at, stats]]),
    ]
    with contextlib.closing(sqlite3.connect(directory / "history.db")) as history, history:
        history.executescript(HISTORY_1)
        history.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?)", [(*x[:3], json.dumps(x[3])) for x in rows]
        )
    assert "2199-01-01T02:00:00Z" in server.start().output("schedule")
    assert len(server.client("events").list_targets_by_rule(Rule="all")["Targets"]) == 4
    assert "steps on the alarms [errors]" in server.output("autoscale", "web")
    cloudwatch = server.client("cloudwatch")
    window = {"StartTime": at // 1000, "EndTime": at // 1000 + 60, "Period": 60}
    found = cloudwatch.get_metric_statistics(
        Namespace="app", MetricName="Load", Statistics=["Sum"], **window
    )
    assert [each["Sum"] for each in found["Datapoints"]] == [3]
    wait_for(lambda: cloudwatch.list_metrics(Namespace="app")["Metrics"])


def test_logs_of_format_1_open(daemon):
    server = daemon("server")
    (server.data / "server").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(server.data / "server/logs.db")) as store:
        store.executescript((ROOT / "e2e/fixtures/logs-v1.sql").read_text())
    logs = server.start().client("logs")
    events = logs.get_log_events(logGroupName="old", logStreamName="s")["events"]
    assert [(each["timestamp"], each["message"]) for each in events] == [(1, "a"), (2, "é")]
    assert logs.list_tags_for_resource(resourceArn="old")["tags"] == {"team": "blue"}
    source = {"cluster": "default", "task": OLD_TASK, "container": "app"}
    assert server.client("homeport").submit_task_logs(**source)["position"] == "1000000.1 2000000.1"


@pytest.mark.parametrize("form", ["sqlite", "postgres", "backup", "backup to postgres"])
@pytest.mark.parametrize(
    "sample", sorted(ROOT.glob("e2e/fixtures/installation-*")), ids=lambda it: it.name
)
def test_an_installation_of_each_format_opens(daemon, postgres, name, sample, form):
    """In the samples, history and the audit log are dated far ahead, so that they never expire."""
    server = daemon("server", f"--sealing-key-file={sample / 'sealing.txt'}")
    (server.data / "server").mkdir(parents=True)
    if form.endswith("postgres"):
        server.env["HOMEPORT_STORE"] = postgres.create(name)
    if form == "postgres":
        postgres.sql("SET ROLE app;" + (sample / "postgres.sql").read_text(), name)
    elif form == "sqlite":
        for dump in sample.glob("sqlite/*.sql"):
            with contextlib.closing(sqlite3.connect(server.data / f"server/{dump.stem}.db")) as db:
                db.executescript(dump.read_text())
    else:
        server.output("restore", sample / "backup.gz")
    ecs = server.start().client()
    serving(ecs, "web", 1)
    stopped = ecs.list_tasks(desiredStatus="STOPPED", startedBy="old")["taskArns"]
    assert {describe(ecs, task)["stoppedReason"] for task in stopped} == {"done"}
    assert server.client("secretsmanager").get_secret_value(SecretId="db")["SecretString"] == "kept"
    (event,) = server.client("logs").get_log_events(logGroupName="old", logStreamName="s")["events"]
    assert event["message"] == "é"
    assert "ecs:CreateService" in server.output("audit")
    assert server.client("ec2").describe_vpcs()["Vpcs"][0]["IsDefault"]
