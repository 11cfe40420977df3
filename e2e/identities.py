"""Users, roles and hosts, for the tests of who may do what."""

import json
import shlex

from steps import refused

ACCOUNT = "123456789012"
IAM = f"arn:aws:iam::{ACCOUNT}"


def allow(action, resource="*", **more):
    return {"Effect": "Allow", "Action": action, "Resource": resource} | more


def deny(action, resource="*", **more):
    return allow(action, resource, **more) | {"Effect": "Deny"}


def document(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def trusting(principal, **more):
    return document({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal} | more)


def keys(made):
    """As `Daemon.client` takes them, from any reply that has a key."""
    made = {name.lower().replace("_", "").removeprefix("aws"): made[name] for name in made}
    return {
        "aws_access_key_id": made["accesskeyid"],
        "aws_secret_access_key": made["secretaccesskey"],
        "aws_session_token": made.get("sessiontoken") or made.get("token"),
    }


def user(server, name, *statements, **settings):
    iam = server.client("iam")
    iam.create_user(UserName=name, **settings)
    if statements:
        iam.put_user_policy(UserName=name, PolicyName="p", PolicyDocument=document(*statements))
    return keys(iam.create_access_key(UserName=name)["AccessKey"])


def role(server, name, *statements, trust=None):
    iam = server.client("iam")
    trust = trust or trusting({"Service": "ecs-tasks.amazonaws.com"})
    arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
    if statements:
        iam.put_role_policy(RoleName=name, PolicyName="p", PolicyDocument=document(*statements))
    return arn


def denied(*words):
    return refused("AccessDeniedException", *words)


def forbidden(*words):
    """As the Query services say it."""
    return refused("AccessDenied", *words, status=403)


def join_flags(server, *flags):
    """Those of the command that `token create` prints."""
    program, command, *rest = shlex.split(server.output("token", "create", *flags))
    assert (program, command) == ("homeport", "agent")
    return rest


def host_key(agent):
    key = json.loads((agent.data / "agent" / "host-key.json").read_text())["record"]["keys"][0]
    return {"aws_access_key_id": key["id"], "aws_secret_access_key": key["secrets"][0]}
