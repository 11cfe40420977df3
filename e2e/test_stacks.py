"""CloudFormation's operations, on a server with no hosts."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from database import leader
from harness import Daemon, wait_for
from inventory import inventory
from stacks import CDK, Stack, parameter, ref, resource

BAD_VPC = resource("EC2::VPC", CidrBlock="10.0.0.0/8")
# It never completes, since there is no host.
STUCK = {
    "Cluster": resource("ECS::Cluster"),
    "Task": resource(
        "ECS::TaskDefinition", ContainerDefinitions=[{"Name": "a", "Image": "a", "Memory": 9}]
    ),
    "Service": resource("ECS::Service", Cluster=ref("Cluster"), TaskDefinition=ref("Task")),
}
WEB = """\
Parameters:
  Text: {Type: String, Default: one}
Resources:
  Value:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Value: !Sub |
        ${Text} in ${AWS::StackName}
Outputs:
  Name: {Value: !Ref Value}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    shared = Daemon("server", tmp_path_factory.mktemp("server"))
    try:
        yield shared.start()
    finally:
        shared.destroy()
    assert "panicked" not in shared.log.read_text()


@pytest.fixture
def stack(server, name):
    return Stack(server, name)


def value(server, name):
    try:
        return server.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]
    except ClientError:
        return None


def refusal(call, *arguments, **named):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **named)
    return caught.value.response["Error"]["Message"]


def policy(*actions):
    return json.dumps({"Statement": {"Effect": "Allow", "Action": actions, "Resource": "*"}})


def test_the_aws_cli_deploys_updates_and_finds_nothing_to_do(server, stack, tmp_path):
    def aws(*words):
        command = [Path(sys.executable).with_name("aws"), "cloudformation", *words]
        env, second = server.env | server.variables(), int(time.time())
        # It names a change set after the second, and the last one may still stand.
        wait_for(lambda: int(time.time()) > second)
        return subprocess.check_output([*command, "--stack-name", stack.name], env=env, text=True)

    # As Notepad saves it.
    (tmp_path / "web.yaml").write_text("\ufeff" + WEB, newline="\r\n")
    deploy = "deploy", "--template-file", tmp_path / "web.yaml"
    assert "Successfully" in aws(*deploy, "--parameter-overrides", "Text=two")
    assert value(server, stack.outputs()["Name"]) == f"two in {stack.name}\n"
    (tmp_path / "web.yaml").write_text(WEB)
    assert "No changes to deploy" in aws(*deploy, "--no-fail-on-empty-changeset")
    # Its own wait would take another 30 s.
    printed = aws(*deploy, "--parameter-overrides", "Text=three", "--no-execute-changeset")
    aws("execute-change-set", "--change-set-name", printed.split()[-1])
    stack.reaches("UPDATE_COMPLETE")
    assert value(server, stack.outputs()["Name"]) == f"three in {stack.name}\n"
    assert json.loads(aws("get-template"))["TemplateBody"] == WEB


def test_our_commands_show_changes_and_progress(server, stack, tmp_path):
    path = tmp_path / f"{stack.name}.template.yaml"
    path.write_text(WEB, encoding="utf-16")
    assert "add     Value" in server.output("stack", "deploy", path, "--dry-run")
    wait_for(lambda: stack.name not in server.output("stack", "ls"))
    printed = server.output("stack", "deploy", path, "-p", "Text=two", "--tag", "team=a")
    assert "CREATE_COMPLETE     Value" in printed
    assert f"Name = {stack.outputs()['Name']}" in printed
    assert "no changes" in server.output("stack", "deploy", path)
    (result,) = json.loads(server.output("stack", "deploy", path, "-p", "Text=3", "--json"))
    assert result["changes"][0]["Details"][0]["Target"]["Name"] == "Value"
    assert result["stack"]["Tags"] == [{"Key": "team", "Value": "a"}]
    failed = server.command("stack", "deploy", path, "-p", f"Text={'x' * 4096}", "--tag=aws:a=b")
    assert failed.returncode == 1
    assert "is UPDATE_ROLLBACK_COMPLETE. The following resource(s) failed: [Value]" in failed.stdout
    assert "Did you mean Text?" in server.command("stack", "deploy", path, "-p", "Txet=3").stderr
    assert "UPDATE_FAILED" in server.output("stack", "events", stack.name)
    assert "AWS::SSM::Parameter" in server.output("stack", "ls", stack.name)
    assert "is DELETE_COMPLETE" in server.output("stack", "rm", stack.name)
    assert "there is no stack" in server.command("stack", "rm", stack.name).stderr


def test_a_type_that_we_lack_is_refused_with_its_line_unless_it_is_skipped(server, stack):
    path, before = CDK / "queue-fargate.template.json", inventory(server)
    lines = [n for n, it in enumerate(path.read_text().splitlines(), 1) if '"AWS::SQS::Q' in it]
    refused = server.command("stack", "deploy", path, "--name", stack.name).stderr.splitlines()
    assert [it.split(": ")[1] for it in refused] == [f"{path}:{line}" for line in lines]
    assert "no resource type AWS::SQS::Queue" in refused[0]
    assert inventory(server) == before
    assert "does not exist" in refusal(stack.describe)

    server.output("stack", "deploy", path, "--name", stack.name, "--skip-type=AWS::SQS", "--detach")
    wait_for(lambda: sum("a type to skip" in it for it in stack.reasons()) == len(lines))
    wait_for(lambda: any("Service" in it and "service " in it for it in stack.reasons()))
    stack.id = stack.describe()["StackId"]
    stack.delete()
    assert inventory(server) == before


def test_a_change_set_says_what_it_would_do_and_runs_once(server, stack):
    def template(name, text, *more):
        own = {"Named": parameter(Name=f"/{stack.name}/{name}"), "Plain": parameter(text)}
        own |= {"Follower": parameter(ref("Named")), "Same": parameter(ref("Plain"))}
        return {"Resources": own | {it: parameter() for it in more}}

    stack.create(template("a", "1", "Old"))
    request = stack.request(template("b", "2", "New"))
    arn = stack.api.create_change_set(**request, ChangeSetName="own")["Id"]
    stack.api.create_change_set(**request, ChangeSetName="rival")
    changes = [
        it["ResourceChange"] for it in stack.api.describe_change_set(ChangeSetName=arn)["Changes"]
    ]
    assert {it["LogicalResourceId"]: (it["Action"], it.get("Replacement")) for it in changes} == {
        "Follower": ("Modify", "False"),
        "Named": ("Modify", "True"),
        "New": ("Add", None),
        "Old": ("Remove", None),
        "Plain": ("Modify", "False"),
    }
    old = stack.ids()
    assert value(server, old["Plain"]) == "1"
    stack.api.execute_change_set(ChangeSetName=arn)
    stack.reaches("UPDATE_COMPLETE")
    assert [value(server, old[it]) for it in ("Named", "Old", "Plain")] == [None, None, "2"]
    assert value(server, old["Follower"]) == f"/{stack.name}/b"
    (left,) = stack.api.list_change_sets(StackName=stack.name)["Summaries"]
    assert left["ExecutionStatus"] == "EXECUTE_COMPLETE"
    assert "cannot be executed" in refusal(stack.api.execute_change_set, ChangeSetName=arn)
    assert refusal(stack.api.update_stack, **request) == "No updates are to be performed."


def test_an_export_that_is_imported_cannot_change_or_go(server, stack):
    def exporting(text):
        output = {"Value": {"Fn::GetAtt": ["P", "Value"]}, "Export": {"Name": stack.name}}
        return {"Resources": {"P": parameter(text)}, "Outputs": {"Own": output}}

    user = Stack(server, f"{stack.name}-user")
    importing = {"Resources": {"P": parameter({"Fn::ImportValue": stack.name})}}
    assert f"No export named {stack.name} found" in refusal(user.begin, importing)
    stack.create(exporting("one"))
    assert "already exported" in refusal(user.begin, exporting("two"))
    assert value(server, user.create(importing).ids()["P"]) == "one"
    assert stack.api.list_imports(ExportName=stack.name)["Imports"] == [user.name]
    assert f"in use by {user.name}" in refusal(stack.delete)
    stack.update(exporting("two"), ends="UPDATE_ROLLBACK_COMPLETE")
    assert value(server, stack.ids()["P"]) == "one"
    user.delete()
    stack.update(exporting("two"))
    assert {it["Name"]: it["Value"] for it in stack.api.list_exports()["Exports"]} == {
        stack.name: "two"
    }
    assert stack.delete().api.list_exports()["Exports"] == []


@pytest.mark.parametrize(
    "taken",
    [
        lambda name: resource("ECS::Cluster", ClusterName=name),
        lambda name: resource("Events::Rule", Name=name, ScheduleExpression="rate(9 days)"),
        lambda name: resource("Logs::LogGroup", LogGroupName=name),
        lambda name: resource("SecretsManager::Secret", Name=name, SecretString="x"),
    ],
)
def test_what_exists_is_neither_taken_over_nor_deleted(server, stack, taken):
    def everything():
        return inventory(server), server.client("logs").describe_log_groups()["logGroups"]

    template = {"Resources": {"Own": taken(stack.name)}}
    stack.create(template)
    before, second = everything(), Stack(server, f"{stack.name}-again")
    assert "already exists" in second.create(template, ends="ROLLBACK_COMPLETE").failures()[0]
    assert everything() == before
    stack.delete()
    second.delete().create(template).delete()


def test_deletion_policies(server, stack):
    def template(generation, **more):
        own = {
            "Kept": parameter(Name=f"/{stack.name}/kept") | {"DeletionPolicy": "Retain"},
            "Once": parameter(Name=f"/{stack.name}/once")
            | {"DeletionPolicy": "RetainExceptOnCreate"},
            "New": parameter(Name=f"/{stack.name}/{generation}")
            | {"UpdateReplacePolicy": "Retain"},
        }
        return {"Resources": own | more}

    def left():
        found = server.client("ssm").get_parameters_by_path(Path=f"/{stack.name}")["Parameters"]
        return sorted(it["Name"].split("/")[2] for it in found)

    stack.create(
        template(1, Bad=BAD_VPC | {"DependsOn": ["Kept", "Once"]}), ends="ROLLBACK_COMPLETE"
    )
    assert left() == ["kept"]
    server.client("ssm").delete_parameter(Name=f"/{stack.name}/kept")
    stack.delete().create(template(1)).update(template(2)).delete()
    assert left() == ["1", "kept", "once"]


def test_a_stack_has_only_its_callers_rights_or_its_roles(server, name):
    iam = server.client("iam")
    iam.create_user(UserName=name)
    iam.put_user_policy(UserName=name, PolicyName="a", PolicyDocument=policy("cloudformation:*"))
    key = iam.create_access_key(UserName=name)["AccessKey"]
    own = {"aws_access_key_id": key["AccessKeyId"], "aws_secret_access_key": key["SecretAccessKey"]}
    stack, template = Stack(server, name, **own), {"Resources": {"P": parameter()}}
    (failure,) = stack.create(template, ends="ROLLBACK_COMPLETE").failures()
    assert f"user/{name} is not authorized to perform: ssm:PutParameter" in failure
    stack.delete()

    trust = {"Effect": "Allow", "Action": "sts:AssumeRole"}
    trust["Principal"] = {"Service": "cloudformation.amazonaws.com"}
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps({"Statement": trust}))
    iam.put_role_policy(RoleName=name, PolicyName="a", PolicyDocument=policy("ssm:*"))
    assert "iam:PassRole" in refusal(stack.begin, template, RoleARN=role["Role"]["Arn"])
    iam.put_user_policy(UserName=name, PolicyName="b", PolicyDocument=policy("iam:PassRole"))
    made = stack.create(template, RoleARN=role["Role"]["Arn"]).ids()["P"]
    assert value(server, made) == "x"
    stack.delete()
    assert value(server, made) is None
    user = {"Resources": {"U": resource("IAM::User")}}
    assert "CAPABILITY_IAM" in refusal(stack.begin, user, Capabilities=[])


def test_secrets_reach_their_resource_and_nothing_else(server, stack):
    server.client("secretsmanager").create_secret(Name=stack.name, SecretString='{"a": "hush-1"}')
    server.client("ssm").put_parameter(Name=stack.name, Value="plain", Type="String")
    secret, plain = f"secretsmanager:{stack.name}:SecretString:a", f"ssm:{stack.name}"
    references = " ".join(f"{{{{resolve:{it}}}}}" for it in (secret, plain))
    template = {
        "Parameters": {"Word": {"Type": "String", "NoEcho": True}},
        "Resources": {"P": parameter({"Fn::Sub": references + " ${Word}"})},
    }
    assert (
        value(server, stack.create(template, {"Word": "hush-2"}).ids()["P"])
        == "hush-1 plain hush-2"
    )
    server.client("ssm").put_parameter(Name=stack.name, Value="newer", Overwrite=True)
    assert "newer" in value(server, stack.update(template, {"Word": "hush-2"}).ids()["P"])
    template["Resources"]["V"] = resource("EC2::VPC", CidrBlock={"Fn::Sub": references + "${Word}"})
    stack.update(template, {"Word": "hush-2"}, "UPDATE_ROLLBACK_COMPLETE")
    assert "**** newer****" in stack.failures()[0]
    assert "hush" not in str([stack.describe(), stack.events(), server.log.read_text()])
    assert not any(b"hush-" in it.read_bytes() for it in server.data.rglob("*.db*"))


def test_what_is_under_way_can_be_cancelled_or_deleted(server, stack):
    before = inventory(server)
    stack.create({"Resources": {"P": parameter()}})
    stack.api.update_stack(**stack.request({"Resources": {"P": parameter("y"), **STUCK}}))
    wait_for(lambda: "unable to place" in "".join(stack.reasons("Service")))
    assert "UPDATE_IN_PROGRESS state" in refusal(stack.update, WEB)
    assert "is UPDATE_ROLLBACK_COMPLETE" in server.output("stack", "rollback", stack.name)
    assert {key: value(server, it) for key, it in stack.ids().items()} == {"P": "x"}
    stack.api.update_termination_protection(StackName=stack.name, EnableTerminationProtection=True)
    assert "TerminationProtection" in refusal(stack.delete)
    stack.api.update_termination_protection(StackName=stack.name, EnableTerminationProtection=False)
    stack.delete().begin({"Resources": STUCK})
    wait_for(lambda: stack.reasons("Service"))
    stack.delete()
    assert inventory(server) == before


def test_without_a_rollback_it_goes_on_from_where_it_failed(server, stack):
    def template(text, **more):
        return {"Resources": {"P": parameter(text)} | more}

    bad, keep = BAD_VPC | {"DependsOn": "P"}, {"DisableRollback": True}
    first = stack.create(template("1", Vpc=bad), ends="CREATE_FAILED", **keep).ids()["P"]
    assert stack.update(template("2"), **keep).ids() == {"P": first}
    stack.update(template("3", Vpc=bad), ends="UPDATE_FAILED", **keep)
    stack.update(template("4", Vpc=bad), ends="UPDATE_FAILED", **keep)
    assert value(server, first) == "4"
    stack.api.rollback_stack(StackName=stack.name)
    stack.reaches("UPDATE_ROLLBACK_COMPLETE")
    assert value(server, first) == "2"
    assert stack.api.get_template(StackName=stack.name)["TemplateBody"] == template("2")


def test_a_rollback_or_a_deletion_that_fails_can_be_taken_up_again(server, stack):
    def template(text):
        document = {"Statement": {"Effect": "Allow", "Action": f"a:{text}", "Resource": "*"}}
        own = resource(
            "IAM::UserPolicy", PolicyName="p", UserName=stack.name, PolicyDocument=document
        )
        return {"Resources": {"Policy": own, "User": resource("IAM::User")}}

    iam = server.client("iam")
    iam.create_user(UserName=stack.name)
    user = stack.create(template("one")).ids()["User"]
    iam.delete_user_policy(UserName=stack.name, PolicyName="p")
    iam.delete_user(UserName=stack.name)
    stack.update(template("two"), ends="UPDATE_ROLLBACK_FAILED")
    assert server.command("stack", "rollback", stack.name).returncode == 1
    server.output("stack", "rollback", stack.name, "--skip=Policy")
    iam.create_access_key(UserName=user)
    assert "DeleteConflict" in stack.delete("DELETE_FAILED").failures()[-1]
    stack.delete(RetainResources=["User"])
    assert iam.get_user(UserName=user)["User"]["UserName"] == user


def test_a_server_that_is_killed_again_and_again_creates_nothing_twice(daemon):
    server, count = daemon("server").start(), 40
    before, stack, own = inventory(server), Stack(server, "many"), {}
    for n in range(count):
        after = {"DependsOn": [f"Task{n - 4}"] * (n >= 4)}
        own[f"Vpc{n}"] = resource("EC2::VPC", CidrBlock="10.0.0.0/16") | after
        own[f"Net{n}"] = resource("EC2::Subnet", VpcId=ref(f"Vpc{n}"), CidrBlock="10.0.0.0/24")
        own[f"Log{n}"] = resource("Logs::LogGroup", LogGroupName=f"/own/{n}") | after
        own[f"Task{n}"] = STUCK["Task"] | {"DependsOn": f"Net{n}"}

    def kills_until_at_rest():
        """Each server lives until it has got somewhere."""
        for kills in range(1000):
            seen = stack.api.describe_stack_events(StackName=stack.id)["StackEvents"][0]
            if not stack.describe()["StackStatus"].endswith("_IN_PROGRESS"):
                return kills
            wait_for(
                lambda seen=seen: (
                    stack.api.describe_stack_events(StackName=stack.id)["StackEvents"][0] != seen
                )
            )
            server.stop(signal.SIGKILL)
            server.start()

    stack.begin({"Resources": own})
    assert kills_until_at_rest() > 0
    ids, found = stack.reaches("CREATE_COMPLETE").ids(), inventory(server)
    vpcs = {it["VpcId"] for it in found["describe_vpcs"]["Vpcs"] if not it["IsDefault"]}
    assert vpcs == {ids[f"Vpc{n}"] for n in range(count)}
    arns = found["list_task_definitions"]["taskDefinitionArns"]
    assert set(arns) == {ids[f"Task{n}"] for n in range(count)}
    stack.api.delete_stack(StackName=stack.id)
    kills_until_at_rest()
    assert stack.reaches("DELETE_COMPLETE").failures() == []
    assert inventory(server) == before


def test_another_server_finishes_what_a_dead_leader_began(servers):
    first, standby = servers(2)
    stack = Stack(standby, "own")
    stack.begin({"Resources": STUCK})
    wait_for(lambda: stack.reasons("Service"))
    first.stop(signal.SIGKILL)
    with leader([standby]).fleet("--hosts=1", f"--cluster={stack.ids()['Cluster']}"):
        stack.reaches("CREATE_COMPLETE")
    assert len(standby.client().list_services(cluster=stack.ids()["Cluster"])["serviceArns"]) == 1


def failing(resources, after):
    bad = resource("EC2::VPC", CidrBlock="nonsense") | {"DependsOn": after}
    return {"Resources": resources | {"Bad": bad}}


def test_a_rollback_gives_a_generated_secret_its_value_back(server, stack):
    def secret(length):
        settings = {"PasswordLength": length}
        return {"Word": resource("SecretsManager::Secret", GenerateSecretString=settings)}

    arn = stack.create({"Resources": secret(20)}).ids()["Word"]

    def read():
        return server.client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"]

    first = read()
    for length in (24, 0):
        stack.update(failing(secret(length), "Word"), ends="UPDATE_ROLLBACK_COMPLETE")
        assert read() == first
    stack.update({"Resources": secret(24)})
    assert len(read()) == 24


def test_a_rule_and_a_policy_move_in_and_out_of_their_owners(server, stack):
    rule = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80, "CidrIp": "10.0.0.0/8"}
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}

    def policy(action):
        allowed = {"Effect": "Allow", "Action": action, "Resource": "*"}
        return {"PolicyName": "own", "PolicyDocument": {"Statement": [allowed]}}

    def inline(action, rules=(rule,), **role):
        role |= {"AssumeRolePolicyDocument": {"Statement": [trust]}}
        return {
            "Group": resource(
                "EC2::SecurityGroup", GroupDescription="a", SecurityGroupIngress=rules
            ),
            "Role": resource("IAM::Role", Policies=[policy(action)] if action else [], **role),
        }

    def apart(action, name="Policy"):
        return inline(None, []) | {
            "Rule": resource("EC2::SecurityGroupIngress", GroupId=ref("Group"), **rule),
            name: resource("IAM::Policy", Roles=[ref("Role")], **policy(action)),
        }

    ids = stack.create({"Resources": apart("ecs:List*")}).ids()

    def state():
        (group,) = server.client("ec2").describe_security_groups(GroupIds=[ids["Group"]])[
            "SecurityGroups"
        ]
        found = server.client("iam").get_role_policy(RoleName=ids["Role"], PolicyName="own")
        ways = group["IpPermissions"] + group["IpPermissionsEgress"]
        return [it["IpProtocol"] for it in ways], found["PolicyDocument"]["Statement"][0]["Action"]

    def is_rolled_back(resources):
        stack.update(failing(resources, list(resources)), ends="UPDATE_ROLLBACK_COMPLETE")
        return state() == (["tcp", "-1"], "ecs:List*")

    way_out = {"Out": resource("EC2::SecurityGroupEgress", GroupId=ref("Group"), **rule)}
    assert is_rolled_back(inline("*"))
    assert is_rolled_back(apart("*", "Renamed") | way_out)
    stack.update({"Resources": inline("ecs:List*")})
    assert is_rolled_back(apart("*"))
    assert is_rolled_back(inline("*", [rule | {"CidrIp": "10.0.0.1"}], ManagedPolicyArns=["Name"]))
    stack.update({"Resources": apart("ecs:Describe*")})
    assert state() == (["tcp", "-1"], "ecs:Describe*")


def test_what_others_made_or_a_policy_retains_is_left_alone(server, stack):
    ecs, logs = server.client(), server.client("logs")
    ecs.create_cluster(clusterName=stack.name, capacityProviders=["FARGATE"])
    kept = {"Kept": resource("Logs::LogGroup") | {"DeletionPolicy": "Retain"}}
    group = stack.create({"Resources": kept}).ids()["Kept"]
    kind, providers = "ECS::ClusterCapacityProviderAssociations", ["FARGATE_SPOT"]
    more = {"Own": resource(kind, Cluster=stack.name, CapacityProviders=providers)}
    (why,) = stack.update({"Resources": kept | more}, ends="UPDATE_ROLLBACK_COMPLETE").failures()
    assert "did not attach" in why
    assert ecs.describe_clusters(clusters=[stack.name])["clusters"][0]["capacityProviders"] == [
        "FARGATE"
    ]
    stack.update({"Resources": kept}, Tags=[{"Key": "homeport:skip-types", "Value": "AWS::Logs"}])
    assert len(logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"]) == 1


def test_attributes_cannot_expand_a_resource_without_bound(stack):
    heavy = parameter() | {"Metadata": {"Own": {"Fn::Sub": "${Long.Value}" * 2000}}}
    stack.create(
        {"Resources": {"Long": parameter("x" * 4000), "Heavy": heavy}}, ends="ROLLBACK_COMPLETE"
    )
    assert "expands to more than 4 MiB" in stack.failures()[0]
