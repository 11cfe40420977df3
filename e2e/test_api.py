"""The operations that need no container."""

import pytest

from steps import PREFIX, container, invalid, refused, register


def test_the_caller_is_the_root(up):
    identity = up.client("sts", region_name="eu-west-3").get_caller_identity()
    assert identity["Account"] == "123456789012"
    assert identity["Arn"] == "arn:aws:iam::123456789012:root"


def test_the_life_of_a_cluster(ecs, name):
    tags, insights = (
        [{"key": "a", "value": "b"}],
        [{"name": "containerInsights", "value": "enabled"}],
    )
    arn = ecs.create_cluster(clusterName=name, tags=tags)["cluster"]["clusterArn"]
    assert arn == f"{PREFIX}:cluster/{name}"
    assert ecs.create_cluster(clusterName=name)["cluster"]["clusterArn"] == arn
    ecs.update_cluster_settings(cluster=arn, settings=insights)
    configuration = {"executeCommandConfiguration": {"logging": "NONE"}}
    ecs.update_cluster(cluster=name, configuration=configuration)

    elsewhere = arn.replace("us-east-1", "eu-west-1")
    include = ["TAGS", "SETTINGS", "CONFIGURATIONS"]
    reply = ecs.describe_clusters(clusters=[elsewhere, "nowhere"], include=include)
    (found,) = reply["clusters"]
    assert (found["tags"], found["settings"]) == (tags, insights)
    assert found["configuration"] == configuration
    assert reply["failures"] == [{"arn": f"{PREFIX}:cluster/nowhere", "reason": "MISSING"}]
    assert ecs.describe_clusters(clusters=[name])["clusters"][0]["tags"] == []

    ecs.delete_cluster(cluster=name)
    assert ecs.describe_clusters(clusters=[name])["clusters"][0]["status"] == "INACTIVE"
    assert arn not in ecs.list_clusters()["clusterArns"]
    with refused("ClusterContainsContainerInstancesException"):
        ecs.delete_cluster(cluster="default")


def test_a_definition_is_echoed_with_ecs_defaults_and_nothing_more(ecs, name):
    sent = container(portMappings=[{"containerPort": 80}], privileged=False, links=[])
    arn = register(ecs, name, sent, cpu="1 vCPU", memory="1 GB")
    found = ecs.describe_task_definition(taskDefinition=name)["taskDefinition"]
    assert found.pop("registeredAt")
    assert found.pop("containerDefinitions") == [
        sent
        | {"cpu": 0, "essential": True}
        | {"portMappings": [{"containerPort": 80, "hostPort": 0, "protocol": "tcp"}]}
        | {key: [] for key in ["environment", "mountPoints", "volumesFrom", "systemControls"]}
    ]
    assert found == {
        "taskDefinitionArn": arn,
        "family": name,
        "revision": 1,
        "status": "ACTIVE",
        "cpu": "1024",
        "memory": "1024",
        "volumes": [],
        "placementConstraints": [],
        "compatibilities": ["EXTERNAL", "EC2"],
        "registeredBy": "arn:aws:iam::123456789012:root",
    }


def test_a_refused_definition_takes_no_revision(ecs, name):
    with refused("ClientException", "essential container"):
        register(ecs, name, container(essential=False))
    with refused("ClientException", "Container.image"):
        register(ecs, name, {"name": "app", "memory": 16})
    assert register(ecs, name).endswith(":1")


def test_revisions_are_listed_deregistered_deleted_and_never_reused(ecs, name):
    def listed(**filters):
        pages = ecs.get_paginator("list_task_definitions").paginate(
            familyPrefix=name, PaginationConfig={"PageSize": 4}, **filters
        )
        return [int(arn.rsplit(":")[-1]) for page in pages for arn in page["taskDefinitionArns"]]

    def families(status):
        return ecs.list_task_definition_families(familyPrefix=name, status=status)["families"]

    arns = [register(ecs, name) for _ in range(11)]
    ecs.deregister_task_definition(taskDefinition=register(ecs, f"{name}-old"))
    ecs.deregister_task_definition(taskDefinition=arns[-1])
    assert listed() == list(range(1, 11)) == listed(sort="DESC")[::-1]
    assert listed(status="INACTIVE") == [11]
    assert (families("ACTIVE"), families("INACTIVE")) == ([name], [f"{name}-old"])
    assert ecs.describe_task_definition(taskDefinition=name)["taskDefinition"]["revision"] == 10

    reply = ecs.delete_task_definitions(taskDefinitions=[arns[-1], arns[0], name])
    assert [each["status"] for each in reply["taskDefinitions"]] == ["DELETE_IN_PROGRESS"]
    assert {failure["arn"] for failure in reply["failures"]} == {arns[0], name}
    assert register(ecs, name).endswith(":12")


def test_tags_on_each_kind_of_resource(ecs, name):
    definition = register(ecs, name)
    created = ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=0)["service"]
    (host,) = ecs.list_container_instances()["containerInstanceArns"]
    for arn in [definition, created["serviceArn"], created["clusterArn"], host]:
        ecs.tag_resource(resourceArn=arn, tags=[{"key": key, "value": "é 1"} for key in "ab"])
        ecs.untag_resource(resourceArn=arn, tagKeys=["a"])
        assert ecs.list_tags_for_resource(resourceArn=arn)["tags"] == [{"key": "b", "value": "é 1"}]
    with invalid("at most 50"):
        ecs.tag_resource(resourceArn=host, tags=[{"key": f"k{n}", "value": ""} for n in range(50)])
    with invalid("reserved"):
        ecs.tag_resource(resourceArn=host, tags=[{"key": "AWS:x", "value": ""}])
    with invalid("does not exist"):
        ecs.list_tags_for_resource(resourceArn=f"{PREFIX}:task/default/{'0' * 32}")


def test_account_settings(ecs, name):
    def effective():
        reply = ecs.list_account_settings(name="containerInsights", effectiveSettings=True)
        return reply["settings"][0]["value"]

    assert (effective(), ecs.list_account_settings()["settings"]) == ("disabled", [])
    ecs.put_account_setting_default(name="containerInsights", value="enabled")
    ecs.put_account_setting(name="containerInsights", value="enhanced")
    assert effective() == "enhanced"
    assert ecs.create_cluster(clusterName=name)["cluster"]["settings"][0]["value"] == "enhanced"
    ecs.delete_account_setting(name="containerInsights")
    assert effective() == "enabled"
    pages = ecs.get_paginator("list_account_settings").paginate(effectiveSettings=True)
    assert [len(page["settings"]) for page in pages] == [10, 1]
    with invalid("taskLongArnFormat"):
        ecs.put_account_setting(name="taskLongArnFormat", value="disabled")


def test_an_instance_drains_and_deregisters(ecs, name):
    ecs.create_cluster(clusterName=name)
    resources = [{"name": "CPU", "type": "INTEGER", "integerValue": 1024}]
    arn = ecs.register_container_instance(cluster=name, totalResources=resources)[
        "containerInstance"
    ]["containerInstanceArn"]
    reply = ecs.run_task(cluster=name, taskDefinition=register(ecs, name))
    assert [(each["arn"], each["reason"]) for each in reply["failures"]] == [(arn, "AGENT")]

    reply = ecs.update_container_instances_state(
        cluster=name, containerInstances=[arn, "nothing"], status="DRAINING"
    )
    assert [each["status"] for each in reply["containerInstances"]] == ["DRAINING"]
    assert [each["reason"] for each in reply["failures"]] == ["MISSING"]
    assert (
        ecs.list_container_instances(cluster=name, status="ACTIVE")["containerInstanceArns"] == []
    )
    ecs.deregister_container_instance(cluster=name, containerInstance=arn)
    assert ecs.list_container_instances(cluster=name)["containerInstanceArns"] == []


@pytest.mark.parametrize(
    ("tasks", "word"),
    [
        ([], "empty"),
        (["0" * 32] * 101, "at most 100"),
        ([f"{PREFIX}:task/other/{'0' * 32}"], "cluster other"),
        ([f"{PREFIX}:service/default/web"], "not the ARN of a task"),
        (["arn:aws:ecs:us-east-1:999999999999:task/default/0"], "account 999999999999"),
    ],
)
def test_a_batch_that_cannot_be_looked_up(ecs, tasks, word):
    with invalid(word):
        ecs.describe_tasks(tasks=tasks)


def test_an_unknown_task_is_missing(ecs):
    assert ecs.describe_tasks(tasks=["0" * 32])["failures"] == [
        {"arn": f"{PREFIX}:task/default/{'0' * 32}", "reason": "MISSING"}
    ]


def test_any_other_operation_is_named_in_its_own_protocol(up):
    for service, call, action in [
        ("ecs", "update_container_agent", "ecs:UpdateContainerAgent"),
        ("sts", "get_session_token", "sts:GetSessionToken"),
        ("iam", "list_groups", "iam:ListGroups"),
        ("ec2", "describe_volumes", "ec2:DescribeVolumes"),
        ("cloudwatch", "list_dashboards", "monitoring:ListDashboards"),
        ("eks", "list_clusters", "eks"),
    ]:
        with refused("UnknownOperationException", action):
            getattr(up.client(service), call)()
