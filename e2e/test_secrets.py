"""Secrets Manager, parameters, the sealing key, and secrets in tasks."""

import base64
import json
import os
from pathlib import Path

import pytest

from containers import execute, facts
from harness import IDLE, docker, uses_containerd, wait_for
from identities import allow, denied, deny, join_flags, role, user
from registry import PASSWORD, USER, Registry
from steps import container, describe, reaches, refused, register, run, runtime_id, started

MARKER = "marker" + os.urandom(8).hex()


def uses(**references):
    return [{"name": name, "valueFrom": value} for name, value in references.items()]


def test_a_secret_has_versions_and_stages(up, name):
    manager = up.client("secretsmanager")
    first = manager.create_secret(
        Name=f"{name}/db", SecretString="one", Tags=[{"Key": "a", "Value": "b"}]
    )
    arn, token = first["ARN"], "t" * 32
    for _ in range(2):
        manager.put_secret_value(
            SecretId=arn,
            SecretBinary=b"\xff",
            ClientRequestToken=token,
            VersionStages=["AWSPENDING"],
        )
    with refused("ResourceExistsException"):
        manager.put_secret_value(SecretId=arn, SecretString="else", ClientRequestToken=token)
    assert manager.get_secret_value(SecretId=arn[:-7])["SecretString"] == "one"
    move = {"SecretId": arn, "VersionStage": "AWSCURRENT", "MoveToVersionId": token}
    with refused("InvalidParameterException", "RemoveFromVersionId"):
        manager.update_secret_version_stage(**move)
    manager.update_secret_version_stage(**move, RemoveFromVersionId=first["VersionId"])
    assert manager.get_secret_value(SecretId=f"{name}/db")["SecretBinary"] == b"\xff"
    stages = {first["VersionId"]: ["AWSPREVIOUS"], token: ["AWSCURRENT", "AWSPENDING"]}
    (listed,) = manager.list_secrets(Filters=[{"Key": "name", "Values": [name]}])["SecretList"]
    assert (
        manager.describe_secret(SecretId=arn)["VersionIdsToStages"]
        == listed["SecretVersionsToStages"]
        == stages
    )

    manager.delete_secret(SecretId=arn)
    with refused("InvalidRequestException", "deletion"):
        manager.get_secret_value(SecretId=arn)
    manager.restore_secret(SecretId=arn)
    assert (
        manager.get_secret_value(SecretId=arn, VersionStage="AWSPREVIOUS")["SecretString"] == "one"
    )
    manager.delete_secret(SecretId=arn, ForceDeleteWithoutRecovery=True)
    assert manager.create_secret(Name=f"{name}/db")["ARN"] != arn
    with refused("ResourceNotFoundException"):
        manager.describe_secret(SecretId=arn)


def test_parameters_have_versions_and_paths(up, name):
    ssm = up.client("ssm")
    for path in ["a", "private", "deep/b"]:
        ssm.put_parameter(Name=f"/{name}/{path}", Value=path, Type="SecureString")
    with refused("ParameterAlreadyExists"):
        ssm.put_parameter(Name=f"/{name}/a", Value="new", Type="String")
    assert ssm.put_parameter(Name=f"/{name}/a", Value="new", Overwrite=True)["Version"] == 2
    assert ssm.get_parameter(Name=f"/{name}/a")["Parameter"]["Value"] != "new"
    found = ssm.get_parameters(Names=[f"/{name}/a:1", f"/{name}/a", "absent"], WithDecryption=True)
    assert ([each["Value"] for each in found["Parameters"]], found["InvalidParameters"]) == (
        ["a", "new"],
        ["absent"],
    )
    (described,) = ssm.describe_parameters(
        ParameterFilters=[{"Key": "Path", "Values": [f"/{name}/deep"]}]
    )["Parameters"]
    assert (described["Name"], described["Type"]) == (f"/{name}/deep/b", "SecureString")

    theirs = up.client("ssm", **user(up, name, allow("ssm:Get*"), deny("ssm:*", "arn:*/private")))
    below = theirs.get_parameters_by_path(Path=f"/{name}", Recursive=True, WithDecryption=True)
    assert [each["Value"] for each in below["Parameters"]] == ["new", "deep/b"]
    for spelling in [
        f"/{name}/private:1",
        f"arn:aws:ssm:eu-west-1:123456789012:parameter/{name}/private",
    ]:
        with denied():
            theirs.get_parameters(Names=[f"/{name}/a", spelling])
    with refused("ParameterNotFound"):
        theirs.get_parameter_history(Name=f"/a:x:ssm:r:123456789012:parameter/{name}/private")
    ssm.delete_parameter(Name=f"/{name}/a")
    with refused("ParameterNotFound"):
        ssm.get_parameter(Name=f"/{name}/a")


def test_secrets_reach_their_container_and_nowhere_else(daemon):
    server = daemon("server", "--log-level=debug").start()
    agent = daemon("agent", "--log-level=debug", *join_flags(server)).start()
    ecs, value = (
        server.client(),
        json.dumps({"word": MARKER, "port": 5432, "url": f"tcp://127.0.0.1:{MARKER}"}),
    )
    arn = server.output("secret", "set", "db", "--role=reader", input="old").strip()
    server.output("secret", "set", "db", input=value + "\n")
    server.client("ssm").put_parameter(Name="/app/key", Value=MARKER, Type="String")
    server.client("iam").attach_role_policy(
        RoleName="reader", PolicyArn="arn:aws:iam::aws:policy/AmazonSSMReadOnlyAccess"
    )
    wait_for(lambda: "the agent is connected" in agent.log.read_text())

    secrets = uses(
        WORD=f"{arn}:word::",
        PORT=f"{arn}:port::",
        OLD=f"{arn}::AWSPREVIOUS:",
        KEY="/app/key",
        ALL=arn,
    )
    tells = {"command": ["CMD-SHELL", "echo got $WORD; exit 1"], "interval": 5, "retries": 10}
    app = container(
        secrets=secrets,
        user="1000",
        dockerLabels={"homeport.secret-file.ALL": "/run/secrets/db"},
        healthCheck=tells,
    )
    task = started(ecs, "web", app, executionRoleArn="reader")
    script = 'echo "$WORD $PORT $OLD $KEY ${ALL-unset}"; cat /run/secrets/db; stat -fc %T /run/secrets/db'
    assert (
        execute(runtime_id(task), "sh", "-c", script)
        == f"{MARKER} 5432 old {MARKER} unset\n{value}tmpfs"
    )
    wait_for(lambda: "got ***" in describe(ecs, task["taskArn"])["containers"][0].get("reason", ""))

    # A runtime quotes an option that it cannot use.
    driver, option = (
        ("json-file", "max-size") if uses_containerd() else ("syslog", "syslog-address")
    )
    log = {"logDriver": driver, "secretOptions": uses(**{option: f"{arn}:url::"})}
    failed = reaches(
        ecs,
        run(ecs, register(ecs, "log", container(logConfiguration=log), executionRoleArn="reader")),
        "STOPPED",
    )
    assert "***" in failed["containers"][0]["reason"]

    (mount,) = facts(runtime_id(task)).mounts
    agent.stop()
    agent.start()
    wait_for(
        lambda: "withheld" in describe(ecs, task["taskArn"])["containers"][0].get("reason", "")
    )
    ecs.stop_task(task=task["taskArn"])
    said = [
        failed,
        reaches(ecs, task["taskArn"], "STOPPED"),
        server.output("audit", "--json", "-n1000"),
    ]
    wait_for(lambda: not Path(mount).parent.exists())

    assert "assumed-role/reader" in said[-1]
    files = [
        path for each in [server, agent] for path in each.log.parent.rglob("*") if path.is_file()
    ]
    sealing_key = (server.data / "server" / "sealing.key").read_bytes().strip()
    everything = str(said).encode() + b"".join(path.read_bytes() for path in files)
    assert everything.count(sealing_key) == 1
    for spelling in [
        MARKER.encode(),
        *(base64.b64encode(MARKER[skip:].encode())[:20] for skip in range(3)),
    ]:
        assert spelling not in everything


@pytest.mark.parametrize(
    ("suffix", "execution_role", "cause"),
    [
        ("", "ecsTaskExecutionRole", "not authorized to perform: secretsmanager:GetSecretValue"),
        ("", "", "no executionRoleArn"),
        ("", "absent", "no such role"),
        ("gone", None, "can't find"),
        (":key::", None, "not a JSON object"),
    ],
)
def test_a_secret_that_cannot_be_had_stops_the_task(up, ecs, name, suffix, execution_role, cause):
    reference = up.output("secret", "set", name, input=MARKER).strip() + suffix
    execution_role = (
        role(up, name, allow("secretsmanager:*")) if execution_role is None else execution_role
    )
    definition = register(
        ecs, name, container(secrets=uses(A=reference)), executionRoleArn=execution_role
    )
    task = reaches(ecs, run(ecs, definition), "STOPPED")
    assert task["stopCode"] == "TaskFailedToStart"
    assert task["stoppedReason"].startswith("ResourceInitializationError: ")
    assert all(word in task["stoppedReason"] for word in [reference, cause])
    assert MARKER not in str(task)


def test_repository_credentials_pull_a_private_image(up, ecs, name, tmp_path):
    registry = Registry(tmp_path)
    try:
        registry.publish(7)
        registry.stop()
        registry.start(needs_login=True)
        login = json.dumps({"username": USER, "password": PASSWORD})
        arn = up.output("secret", "set", name, f"--role={name}", input=login).strip()
        app = {"name": "app", "image": registry.repository, "memory": 16}
        outcomes = []
        for more in [{}, {"repositoryCredentials": {"credentialsParameter": arn}}]:
            task = run(ecs, register(ecs, name, app | more, executionRoleArn=name))
            outcomes.append(reaches(ecs, task, "STOPPED")["containers"][0].get("exitCode"))
        assert outcomes == [None, 7]
    finally:
        registry.stop()
        docker("rmi", "--force", registry.repository)


@pytest.mark.only_docker
@pytest.mark.usefixtures("free_host")
def test_a_log_router_gets_secret_options_in_its_environment(up, ecs, name):
    arn = up.output("secret", "set", name, f"--role={name}", input=MARKER).strip()
    log = {
        "logDriver": "awsfirelens",
        "options": {"Name": "http"},
        "secretOptions": uses(apikey=arn),
    }
    router = container(IDLE, name="router", firelensConfiguration={"type": "fluentbit"})
    task = started(ecs, name, router, container(logConfiguration=log), executionRoleArn=name)
    script = "grep apikey /fluent-bit/etc/fluent-bit.conf; echo $FIRELENS_SECRET_0"
    assert execute(runtime_id(task), "sh", "-c", script) == "apikey ${FIRELENS_SECRET_0}\n" + MARKER


def test_the_sealing_key_rotates_and_a_wrong_one_stops_the_server(daemon, tmp_path):
    key = tmp_path / "key"
    server = daemon("server", f"--sealing-key-file={key}").start()
    server.output("secret", "set", "db", input="hush")
    theirs, old = (
        server.client("secretsmanager", **user(server, "ann", allow("*"))),
        key.read_text(),
    )
    assert "4 values" in server.output("sealing-key", "rotate")
    new, database = key.read_text(), server.data / "server" / "homeport.db"
    assert (old in new, key.stat().st_mode & 0o777) == (False, 0o600)
    server.stop()

    before = database.read_bytes()
    for text, cause in [(old, "is not the one"), ("junk", "32 bytes"), (None, "is missing")]:
        key.write_text(text) if text else key.unlink()
        assert server.launch().wait(60) == 1
        assert f"{key} " in server.log.read_text().splitlines()[-1]
        assert cause in server.log.read_text().splitlines()[-1]
    assert (database.read_bytes(), key.exists()) == (before, False)

    # By hand: a key of the operator's goes first, and after one start the other can go.
    own = base64.b64encode(os.urandom(32)).decode() + "\r\n"
    for text in [own + new, own]:
        key.write_text(text)
        server.start()
        assert wait_for(lambda: theirs.get_secret_value(SecretId="db"))["SecretString"] == "hush"
        server.stop()
