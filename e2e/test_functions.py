"""Functions, which are tasks that speak Lambda's runtime interface."""

import json

import python_image
from automation import function, logged, reported, rule, send
from harness import IMAGE, docker, wait_for
from identities import allow, denied, role, trusting, user
from steps import refused, register


def invoke(up, name, payload):
    reply = up.client("lambda").invoke(FunctionName=name, Payload=json.dumps(payload))
    return reply.get("FunctionError"), json.load(reply["Payload"])


def test_a_function_answers_fails_times_out_and_is_deleted(up, ecs, name):
    handler = """case $event in
        '"fail"') echo '{"errorMessage": "no"}'; false;;
        '"hang"') sleep 60;;
        *) echo "{\\"got\\": $event, \\"by\\": \\"$(hostname) $WORD\\"}";;
    esac"""
    function(up, name, handler, Timeout=3, Environment={"Variables": {"WORD": "w"}})
    functions = up.client("lambda")
    assert functions.get_function(FunctionName=name)["Code"]["ImageUri"] == IMAGE
    error, first = invoke(up, name, {"a": "é"})
    assert (error, first["got"], first["by"][-2:]) == (None, {"a": "é"}, " w")
    assert invoke(up, name, "fail") == ("Unhandled", {"errorMessage": "no"})
    assert invoke(up, name, 1)[1]["by"] == first["by"]
    assert invoke(up, name, "hang")[1]["errorType"] == "Sandbox.Timedout"
    assert invoke(up, name, 1)[1]["by"] != first["by"]

    with refused("AccessDeniedException", "lambda:InvokeFunction", status=403):
        up.client("lambda", **user(up, name)).invoke(FunctionName=name)
    with refused("InvalidRequestContentException"):
        functions.invoke(FunctionName=name, Payload=b"{")
    functions.delete_function(FunctionName=name)
    wait_for(lambda: not ecs.list_tasks(family=f"homeport-function-{name}")["taskArns"])
    with refused("ResourceNotFoundException", name, status=404):
        functions.invoke(FunctionName=name)


def test_what_cannot_be_a_function_is_refused(up, name):
    create, for_tasks = up.client("lambda").create_function, role(up, name)
    with refused("InvalidParameterValueException", "cannot be assumed by Lambda"):
        create(FunctionName=name, Role=for_tasks, PackageType="Image", Code={"ImageUri": IMAGE})
    with refused("InvalidParameterValueException", "not an image"):
        create(FunctionName=name, Role=for_tasks, Code={"ZipFile": b"PK"})


def test_a_rule_invokes_a_function_once_that_permits_it(up, name):
    arn = function(up, name, 'echo "$event" >&2')
    source = rule(up, name, {"source": [name]}, {"Arn": arn, "InputPath": "$.detail"})
    send(up, name, {"n": 1})
    reported(up, name, "Call AddPermission")
    functions = up.client("lambda")
    functions.add_permission(
        FunctionName=name,
        StatementId="rule",
        Action="lambda:InvokeFunction",
        Principal="events.amazonaws.com",
        SourceArn=source,
    )
    assert source in functions.get_policy(FunctionName=name)["Policy"]
    assert (
        functions.invoke(FunctionName=name, InvocationType="Event", Payload=b'{"n": 2}')[
            "StatusCode"
        ]
        == 202
    )
    group = f"/aws/lambda/{name}"
    wait_for(lambda: up.client("logs").describe_log_groups(logGroupNamePrefix=group)["logGroups"])
    wait_for(lambda: sorted(it["n"] for it in logged(up, group)) == [1, 2])
    functions.delete_function(FunctionName=name)


def test_a_function_that_sets_off_its_own_rule_through_a_service_is_slowed(up, ecs, name, tmp_path):
    (tmp_path / "again.py").write_text(
        "import boto3\n"
        "def handler(event, _):\n"
        f"    boto3.client('ecs').update_service(service='{name}', forceNewDeployment=True)\n"
    )
    python_image.make(image := f"homeport-test:{name}-python", tmp_path / "again.py")
    settings = {"Code": {"ImageUri": image}, "ImageConfig": {}, "MemorySize": 256}
    arn = function(up, name, "", allow("ecs:UpdateService"), **settings)
    trust = trusting({"Service": "events.amazonaws.com"})
    target = {"Arn": arn, "RoleArn": role(up, name, allow("lambda:InvokeFunction"), trust=trust)}
    rule(up, name, {"detail": {"eventName": ["SERVICE_DEPLOYMENT_IN_PROGRESS"]}}, target)
    ecs.create_service(serviceName=name, taskDefinition=register(ecs, name), desiredCount=0)
    reported(up, name, "triggers itself")
    up.client("lambda").delete_function(FunctionName=name)
    docker("rmi", "--force", image)


def test_rights_to_functions_open_no_cluster_and_rights_to_definitions_show_no_variable(up, name):
    arn = function(up, name, "true", Environment={"Variables": {"TOKEN": "hush"}})
    key = user(up, name, allow(["lambda:TagResource", "ecs:DescribeTaskDefinition"]))
    with refused("AccessDeniedException", "ecs:RunTask", status=403):
        up.client("lambda", **key).tag_resource(Resource=arn, Tags={"homeport:cluster": "prod"})
    with denied("lambda:GetFunctionConfiguration"):
        up.client(**key).describe_task_definition(taskDefinition=f"homeport-function-{name}")
