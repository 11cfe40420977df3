"""Who may call what. These need no host."""

import contextlib
import http.client
import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from botocore import xform_name
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError

from harness import ROOT, Daemon, wait_for
from identities import (
    ACCOUNT,
    IAM,
    allow,
    denied,
    deny,
    document,
    forbidden,
    keys,
    role,
    trusting,
    user,
)
from steps import PREFIX, container, definition_file, refused, register

PUBLIC_PATHS = {"/healthz", "/readyz", "/metrics", "/exec"}
NEEDS_NO_POLICY = {"sts:GetCallerIdentity"}
JUDGED_AS = {"homeport:RenameCapacityProvider": "ecs:DeleteCapacityProvider"}
DENIALS = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    server = Daemon("server", tmp_path_factory.mktemp("server"))
    try:
        server.start()
        for cluster in ["prod", "test"]:
            server.client().create_cluster(clusterName=cluster)
        yield server
    finally:
        server.destroy()
    assert "panicked" not in server.log.read_text()


def example(shape):
    """The least that passes for a shape."""
    if shape.type_name == "structure":
        return {name: example(shape.members[name]) for name in shape.required_members}
    if shape.type_name == "list":
        return [example(shape.member)]
    if shape.type_name == "string":
        return (shape.enum or ["ab" * 16])[0]
    return {"boolean": False, "map": {}, "blob": b"x"}.get(shape.type_name, 1)


def test_every_operation_is_refused_unsigned_with_a_wrong_key_and_with_no_policy(up, name):
    # A Rust test holds this table to the dispatch table.
    manual = (ROOT / "docs" / "compatibility.md").read_text()
    actions = re.findall(r"^\| ([\w-]+):([A-Z]\w+) \|", manual, re.MULTILINE)
    assert len(actions) > 200
    nobody = user(up, name)
    wrong = {"aws_secret_access_key": "wrong"}
    for service in sorted({service for service, _ in actions}):
        client_name = {"elasticloadbalancing": "elbv2"}.get(service, service)
        unsigned = up.client(client_name)
        unsigned.meta.events.register(
            "before-send", lambda request, **_: request.headers.__delitem__("Authorization")
        )
        callers = [
            (unsigned, {"MissingAuthenticationToken", "MissingAuthenticationTokenException"}),
            (
                up.client(client_name, **wrong),
                {"InvalidSignatureException", "SignatureDoesNotMatch"},
            ),
            (up.client(client_name, **nobody), DENIALS),
        ]
        for operation in [operation for of, operation in actions if of == service]:
            action = f"{service}:{operation}"
            operation = {"InvokeFunction": "Invoke"}.get(operation, operation)
            shape = unsigned.meta.service_model.operation_model(operation).input_shape
            for client, codes in callers[: 2 if action in NEEDS_NO_POLICY else 3]:
                with pytest.raises(ClientError) as caught:
                    getattr(client, xform_name(operation))(**example(shape))
                error = caught.value.response["Error"]
                # Unsigned, nothing tells EC2's dialect from that of the other forms.
                is_unread = service == "ec2" and client is unsigned
                assert is_unread or error["Code"] in codes, (action, error)
                assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 403)
                denial = f"perform: {JUDGED_AS.get(action, action)} on resource: "
                assert codes != DENIALS or denial in error["Message"]


def test_every_path_is_refused_but_for_the_public_ones(up, name):
    # A Rust test holds this table to the router.
    rows = re.findall(r"^\| (`/.*?) \|", (ROOT / "docs" / "security.md").read_text(), re.MULTILINE)
    paths = set(re.findall("`(.*?)`", "".join(rows))) - PUBLIC_PATHS
    assert len(paths) >= 7
    key, secret, _ = user(up, name).values()
    for path in paths:
        path = path.replace("{session}", "s").replace("{*page}", "clusters/prod/services")
        for credentials in [None, Credentials(key, "wrong"), Credentials(key, secret)]:
            request = AWSRequest("GET", up.url + path)
            if credentials:
                SigV4Auth(credentials, "ecs", "us-east-1").add_auth(request)
            connection = http.client.HTTPConnection(urlsplit(up.url).netloc)
            connection.request("GET", path, headers=dict(request.headers) | UPGRADE)
            reply = connection.getresponse()
            assert reply.status in (400, 401), path
            words = "not signed|does not match|not authorized|no X-Amz-Target"
            assert re.search(words, reply.read().decode()), path


def test_a_deploy_only_user_deploys_to_its_cluster_and_does_no_more(up, ecs, name, tmp_path):
    own_role, strong = role(up, f"{name}own"), role(up, f"{name}admin", allow("*"))
    up.output("secret", "set", name, input="hush")
    flags = ["--deploy-only", "--cluster=prod", f"--pass-role={name}own", "--json"]
    variables = json.loads(up.output("user", "create", name, *flags))
    theirs, own = up.client(**keys(variables)), up.client("homeport", **keys(variables))
    plain = register(ecs, name)
    for cluster in ["prod", "test"]:
        ecs.create_service(cluster=cluster, serviceName=name, taskDefinition=plain, desiredCount=0)

    with up.fleet("--hosts=1", "--cluster=prod"):
        file = definition_file(tmp_path, name, container(cpu=1))
        for command in [
            ["deploy", file, "--count=1", "--min-uptime=0s"],
            ["status"],
            ["ps"],
            ["explain", name],
            ["rollback", name],
        ]:
            up.output(*command, env=up.env | variables)
    with_role = register(theirs, name, taskRoleArn=own_role, tags=[{"key": "a", "value": "b"}])
    theirs.update_service(cluster="prod", service=name, taskDefinition=with_role)

    other = f"{PREFIX}:service/test/{name}"
    with denied("ecs:UpdateService", other):
        theirs.update_service(cluster="test", service=name, desiredCount=1)
    deployment = ecs.list_service_deployments(service=other)["serviceDeployments"][0][
        "serviceDeploymentArn"
    ]
    for attempt in [
        lambda: theirs.update_service(
            cluster=f"{PREFIX}:cluster/test".replace("us-east", "eu-west"), service=other
        ),
        lambda: theirs.describe_clusters(clusters=["prod", "test"]),
        lambda: theirs.describe_clusters(),
        lambda: theirs.list_services(cluster="test"),
        lambda: theirs.list_tasks(cluster="test"),
        lambda: theirs.run_task(cluster="test", taskDefinition=plain),
        lambda: theirs.run_task(taskDefinition=plain),
        lambda: theirs.tag_resource(resourceArn=other, tags=[{"key": "a", "value": "b"}]),
        lambda: theirs.stop_service_deployment(serviceDeploymentArn=deployment),
        lambda: own.read_task_logs(cluster="test", service=name),
        lambda: own.create_join_token(cluster="prod"),
        lambda: own.add_user(name="more", access="read-only"),
        lambda: up.client("secretsmanager", **keys(variables)).get_secret_value(SecretId=name),
        lambda: register(theirs, name, container(privileged=True)),
        lambda: register(theirs, name, volumes=[{"name": "root", "host": {"sourcePath": "/"}}]),
        lambda: theirs.run_task(cluster="prod", taskDefinition=register(ecs, name, pidMode="host")),
    ]:
        with denied():
            attempt()
    with refused("InvalidParameterException", "cluster test"):
        theirs.describe_services(cluster="prod", services=[name, other])

    register(ecs, name, executionRoleArn=strong)
    for attempt in [
        lambda: register(theirs, name, taskRoleArn=f"{name}ADMIN"),
        lambda: theirs.update_service(cluster="prod", service=name, taskDefinition=name),
        lambda: theirs.create_service(cluster="prod", serviceName="new", taskDefinition=name),
        lambda: theirs.run_task(cluster="prod", taskDefinition=name),
        lambda: theirs.run_task(
            cluster="prod", taskDefinition=plain, overrides={"taskRoleArn": strong}
        ),
    ]:
        with denied("iam:PassRole", strong):
            attempt()
    iam = up.client("iam", **keys(variables))
    with forbidden("iam:PutUserPolicy", f"{IAM}:user/{name}"):
        iam.put_user_policy(UserName=name, PolicyName="p", PolicyDocument=document(allow("*")))
    with forbidden("iam:AttachUserPolicy"):
        iam.attach_user_policy(
            UserName=name, PolicyArn="arn:aws:iam::aws:policy/AdministratorAccess"
        )
    assert (
        ecs.describe_services(cluster="test", services=[name])["services"][0]["desiredCount"] == 0
    )


def test_a_read_only_user_sees_the_console_until_it_is_removed(up, name):
    variables = json.loads(up.output("user", "create", name, "--read-only", "--json"))
    up.client("ssm").put_parameter(Name=name, Value="hush", Type="String")
    with denied("ssm:GetParameter"):
        up.client("ssm", **keys(variables)).get_parameter(Name=name)
    link = urlsplit(up.output("console", env=up.env | variables).strip())
    connection = http.client.HTTPConnection(link.netloc)

    def visit(path, cookie="", form=None):
        connection.request("POST" if form else "GET", path, form, {"Cookie": cookie})
        reply = connection.getresponse()
        return reply.status, reply.read().decode(), reply.getheader("Set-Cookie")

    cookie = visit(f"{link.path}?{link.query}")[2].split(";")[0]
    status, page, _ = visit("/console", cookie)
    assert (status, "prod" in page) == (200, True)
    token = re.search('name="token" value="(.*?)"', page)[1]
    status, page, _ = visit(
        f"/console/clusters/prod/tasks/{'a' * 32}", cookie, f"token={token}&action=stop"
    )
    assert (status, "ecs:StopTask" in page) == (403, True)
    up.output("user", "rm", name)
    assert visit("/console", cookie)[0] == 401


@pytest.mark.parametrize(
    ("operator", "key", "right", "wrong"),
    [
        ("IpAddress", "aws:SourceIp", "127.0.0.0/8", "10.0.0.0/8"),
        ("Bool", "aws:SecureTransport", False, True),
        ("StringEquals", "aws:RequestedRegion", "us-east-1", "eu-west-1"),
        ("ArnLike", "aws:PrincipalArn", f"{IAM}:user/team/*", f"{IAM}:role/*"),
        ("StringEquals", "aws:ResourceTag/owner", "${aws:PrincipalTag/team}", "${aws:username}"),
        ("StringEquals", "ecs:ResourceTag/Owner", "blue", "red"),
        ("StringEquals", "aws:RequestTag/new", "1", "2"),
        ("ForAllValues:StringEquals", "aws:TagKeys", ["new", "other"], ["other"]),
        ("ArnEquals", "ecs:cluster", f"{PREFIX}:cluster/prod", f"{PREFIX}:cluster/test"),
        ("Null", "aws:SourceArn", True, False),
    ],
)
def test_a_condition_key_has_the_requests_value(up, ecs, name, operator, key, right, wrong):
    arn, tags = f"{PREFIX}:cluster/prod", [{"key": "new", "value": "1"}]
    ecs.tag_resource(resourceArn=arn, tags=[{"key": "owner", "value": "blue"}])
    for number, (value, outcome) in enumerate(
        [(right, contextlib.nullcontext()), (wrong, denied())]
    ):
        statement = allow(["s3:GetObject", "ecs:Tag*"], Condition={operator: {key: value}})
        made = user(
            up, f"{name}{number}", statement, Path="/team/", Tags=[{"Key": "team", "Value": "blue"}]
        )
        with outcome:
            up.client(**made, region_name="eu-west-1").tag_resource(resourceArn=arn, tags=tags)


def test_a_denial_holds_for_every_spelling_and_for_our_own_operations(up, ecs, name):
    task, definition = f"{PREFIX}:task/prod/{'a' * 32}", register(ecs, name)
    privileged = deny("ecs:*", Condition={"Bool": {"ecs:privileged": "true"}})
    barred = [deny("ecs:*", [task, definition]), deny(["ecs:ExecuteCommand", "ecs:DeleteCluster"])]
    streams = deny("logs:*", "arn:aws:logs:*:*:log-group:private:*")
    made = user(up, name, allow("*"), privileged, streams, *barred)
    theirs, own = up.client(**made), up.client("homeport", **made)
    for attempt in [
        lambda: theirs.stop_task(cluster="prod", task="A" * 32),
        lambda: theirs.run_task(cluster="prod", taskDefinition=name),
        lambda: theirs.run_task(cluster="prod", taskDefinition=f"{name}:01"),
        lambda: theirs.list_tags_for_resource(resourceArn=definition.removesuffix("1") + "+1"),
        lambda: register(theirs, "other", container(privileged=True)),
        lambda: own.start_exec_session(cluster="prod", task="b" * 32, command=["sh"]),
        lambda: own.destroy_cluster(cluster="test"),
        lambda: up.client("logs", **made).filter_log_events(logGroupName="private"),
    ]:
        with denied("explicit deny"):
            attempt()


def test_a_role_is_assumed_as_its_trust_policy_says(up, name):
    iam, sts = up.client("iam"), up.client("sts", **user(up, name))
    secret_word = {"Condition": {"StringEquals": {"sts:ExternalId": "word"}}}
    by_name = role(
        up,
        f"{name}a",
        allow("ecs:List*"),
        trust=trusting({"AWS": f"{IAM}:user/{name}"}, **secret_word),
    )
    by_account = role(up, f"{name}b", trust=trusting({"AWS": ACCOUNT}))
    for arn in [by_name, by_account, f"{IAM}:role/ecsTaskExecutionRole", f"{IAM}:role/absent"]:
        with forbidden("sts:AssumeRole", arn):
            sts.assume_role(RoleArn=arn, RoleSessionName="job")
    iam.put_user_policy(
        UserName=name, PolicyName="p", PolicyDocument=document(allow("sts:*", by_account))
    )
    sts.assume_role(RoleArn=by_account, RoleSessionName="job")

    narrower = document(allow(["ecs:ListClusters", "ecs:CreateCluster"]))
    session = keys(
        sts.assume_role(RoleArn=by_name, RoleSessionName="job", ExternalId="word", Policy=narrower)[
            "Credentials"
        ]
    )
    arn = up.client("sts", **session).get_caller_identity()["Arn"]
    assert arn == f"arn:aws:sts::{ACCOUNT}:assumed-role/{name}a/job"
    theirs = up.client(**session)
    assert theirs.list_clusters()["clusterArns"]
    for attempt in [theirs.list_task_definitions, theirs.create_cluster]:
        with denied(arn):
            attempt()
    token = session["aws_session_token"]
    with refused("UnrecognizedClientException"):
        up.client(**session | {"aws_session_token": token[:20] + token[21:]}).list_clusters()
    up.output("user", "rm", name)
    with refused("UnrecognizedClientException"):
        theirs.list_clusters()


def test_iam_keeps_what_a_stack_gives_it_and_deletes_only_what_is_free(up, name):
    iam, first, second = (
        up.client("iam"),
        document(allow("ecs:List*")),
        document(allow("s3:*", "arn:aws:s3:::a b+c")),
    )
    made = user(up, name)
    policy = iam.create_policy(PolicyName=name, Path="/x/", PolicyDocument=first)["Policy"]["Arn"]
    iam.attach_user_policy(UserName=name, PolicyArn=policy)
    up.client(**made).list_clusters()
    iam.create_policy_version(PolicyArn=policy, PolicyDocument=second, SetAsDefault=True)
    assert iam.get_policy_version(PolicyArn=policy, VersionId="v2")["PolicyVersion"][
        "Document"
    ] == json.loads(second)
    with denied():
        up.client(**made).list_clusters()
    iam.update_access_key(UserName=name, AccessKeyId=made["aws_access_key_id"], Status="Inactive")
    with refused("UnrecognizedClientException"):
        up.client(**made).list_clusters()
    with refused("MalformedPolicyDocument", "BinaryEquals"):
        iam.put_user_policy(
            UserName=name,
            PolicyName="p",
            PolicyDocument=document(allow("*", Condition={"BinaryEquals": {"a:b": "c"}})),
        )
    with refused("EntityAlreadyExists", status=409):
        iam.create_user(UserName=name.upper())

    role(up, name)
    iam.tag_role(RoleName=name, Tags=[{"Key": "a", "Value": "<b>"}])
    iam.create_instance_profile(InstanceProfileName=name)
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    (profile,) = iam.list_instance_profiles_for_role(RoleName=name)["InstanceProfiles"]
    assert profile["Roles"][0]["Tags"] == [{"Key": "a", "Value": "<b>"}]
    with refused("UnauthorizedOperation", "iam:PassRole", status=403):
        up.client("ec2", **user(up, f"{name}2", allow("ec2:*"))).create_launch_template(
            LaunchTemplateName=name,
            LaunchTemplateData={"IamInstanceProfile": {"Arn": profile["Arn"]}},
        )
    for delete, free in [
        (
            lambda: iam.delete_role(RoleName=name),
            [
                lambda: iam.remove_role_from_instance_profile(
                    InstanceProfileName=name, RoleName=name
                )
            ],
        ),
        (
            lambda: iam.delete_policy(PolicyArn=policy),
            [
                lambda: iam.detach_user_policy(UserName=name, PolicyArn=policy),
                lambda: iam.delete_policy_version(PolicyArn=policy, VersionId="v1"),
            ],
        ),
        (
            lambda: iam.delete_user(UserName=name),
            [lambda: iam.delete_access_key(UserName=name, AccessKeyId=made["aws_access_key_id"])],
        ),
    ]:
        for step in free:
            with refused("DeleteConflict", status=409):
                delete()
            step()
        delete()
        with refused("NoSuchEntity", status=404):
            delete()
    (attached,) = iam.list_attached_role_policies(RoleName="ecsTaskExecutionRole")[
        "AttachedPolicies"
    ]
    assert (
        attached["PolicyArn"]
        == "arn:aws:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy"
    )
    pages = iam.get_paginator("list_policies").paginate(
        Scope="AWS", PaginationConfig={"PageSize": 7}
    )
    assert len({each["Arn"] for page in pages for each in page["Policies"]}) >= 20


def test_the_audit_log_has_changes_and_denials_and_strangers_cannot_flush_it(daemon):
    server = daemon("server", "--audit-limit=10").start()
    theirs = server.client(**user(server, "ann", allow("ecs:*Cluster*", f"{PREFIX}:cluster/a")))
    theirs.create_cluster(clusterName="a")
    theirs.describe_clusters(clusters=["a"])
    with denied():
        theirs.describe_clusters(clusters=["b"])
    stranger = server.client(aws_access_key_id="X")
    for _ in range(30):
        with refused("UnrecognizedClientException"):
            stranger.list_clusters()
    server.stop()
    events = json.loads(server.start().output("audit", "--json", "--principal=user/ann"))
    assert [
        (each["action"], each["outcome"], each["resources"], each["sourceAddress"])
        for each in events
    ] == [
        ("ecs:CreateCluster", "ok", [f"{PREFIX}:cluster/a"], "127.0.0.1"),
        ("ecs:DescribeClusters", "denied", [f"{PREFIX}:cluster/b"], "127.0.0.1"),
    ]
    assert len(server.output("audit", "--denied").splitlines()) == 1 + 1 + 10
    pages, request = [], {"maxResults": 3}
    while not pages or request["nextToken"]:
        pages.append(server.client("homeport").read_audit_log(**request))
        request["nextToken"] = pages[-1].get("nextToken")
    assert len({each["requestId"] for page in pages for each in page["events"]}) == 4 + 1 + 10


def test_no_crash_parts_a_change_from_its_audit_entry(daemon):
    server = daemon("server").start()
    ecs = server.client()

    def create(first):
        with contextlib.suppress(BotoCoreError):
            for number in range(first, 4000, 8):
                ecs.create_cluster(clusterName=f"c{number}")

    with ThreadPoolExecutor(8) as pool:
        pool.map(create, range(8))
        wait_for(lambda: len(ecs.list_clusters()["clusterArns"]) >= 40)
        server.stop(signal.SIGKILL)
    events = json.loads(server.start().output("audit", "--json", "-n5000"))
    pages = ecs.get_paginator("list_clusters").paginate()
    assert sorted(it["resources"][0] for it in events) == sorted(pages.search("clusterArns"))


def test_one_caller_or_address_cannot_take_it_all(daemon):
    server = daemon("server", "--rate-limit=1")
    server.wrapper = ["prlimit", "--nofile=200:200"]
    server.start()
    busy, calm = (server.client(**user(server, name, allow("*"))) for name in ["busy", "calm"])
    with refused("ThrottlingException"):
        [busy.list_clusters() for _ in range(200)]
    calm.list_clusters()

    address = ("127.0.0.1", urlsplit(server.url).port)
    with contextlib.ExitStack() as held:
        idle = [
            held.enter_context(socket.create_connection(address, 30, ("127.0.0.2", 0)))
            for _ in range(51)
        ]
        idle[-1].settimeout(5)
        assert idle[-1].recv(1) == b""
        assert wait_for(lambda: server.client().list_clusters())
        # One that never speaks is dropped.
        assert idle[0].recv(1) == b""


def test_names_and_paths_win_no_more_than_the_policy_says(daemon):
    server = daemon("server").start()
    ecs, iam = server.client(), server.client("iam")
    key = user(server, "team", allow("ecs:*"), allow("iam:CreateRole", f"{IAM}:role/team/*"))
    with refused("InvalidParameterException", "at most 255"):
        server.client(**key).describe_tasks(cluster="c" * 400_000, tasks=["a"] * 100_000)
    trust = trusting({"AWS": ACCOUNT})
    with refused("EntityAlreadyExists", status=409):
        server.client("iam", **key).create_role(
            RoleName="ecsTaskExecutionRole", Path="/team/", AssumeRolePolicyDocument=trust
        )
    assert iam.get_role(RoleName="ecsTaskExecutionRole")["Role"]["Path"] == "/"

    size = [{"name": name, "type": "INTEGER", "integerValue": 64} for name in ["CPU", "MEMORY"]]
    roots = ecs.register_container_instance(totalResources=size)["containerInstance"]
    again = {"containerInstanceArn": roots["containerInstanceArn"], "totalResources": size}
    with refused("ClientException", "another key"):
        server.client(**key).register_container_instance(**again)


def test_sessions_outlive_a_rotation_and_new_ones_have_a_new_key(daemon):
    server = daemon("server").start()
    arn = role(server, "app", allow("ecs:*"), trust=trusting({"AWS": ACCOUNT}))

    def session():
        made = server.client("sts").assume_role(RoleArn=arn, RoleSessionName="me")
        return server.client(**keys(made["Credentials"]))

    before = session()
    server.output("sealing-key", "rotate")
    after = session()
    server.stop()
    server.start()
    assert [each.list_clusters()["clusterArns"] for each in (before, after)] == [[], []]
