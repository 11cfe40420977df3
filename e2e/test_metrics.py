"""CloudWatch's metrics and alarms, and the scaling that they drive."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from botocore.config import Config

from automation import alarm, log_target, logged, rule
from harness import wait_for
from steps import refused, register, service, serving


def window():
    now = datetime.now(UTC)
    return {"StartTime": now - timedelta(minutes=30), "EndTime": now + timedelta(minutes=30)}


def statistics(client, namespace, metric="Load", **more):
    asked = {"Period": 7200, "Statistics": ["Sum", "Maximum"]} | window() | more
    found = client.get_metric_statistics(Namespace=namespace, MetricName=metric, **asked)
    return found["Datapoints"]


def speaking(server, protocol):
    config = Config(retries={"total_max_attempts": 1}, parameter_validation=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("botocore.args.PRIORITY_ORDERED_SUPPORTED_PROTOCOLS", [protocol])
        patch.setattr("botocore.model.PRIORITY_ORDERED_SUPPORTED_PROTOCOLS", [protocol])
        client = server.client("cloudwatch", config=config)
        assert client.meta.service_model.resolved_protocol == protocol
        return client


@pytest.mark.parametrize("protocol", ["json", "query", "smithy-rpc-v2-cbor"])
def test_metrics_and_alarms_in_each_encoding(up, name, protocol):
    client = speaking(up, protocol)
    # So many that boto3 compresses them.
    data = [{"MetricName": "Load", "Value": n, "Timestamp": time.time() - n} for n in range(500)]
    client.put_metric_data(Namespace=name, MetricData=data)
    (point,) = statistics(client, name)
    assert (point["Sum"], point["Maximum"]) == (sum(range(500)), 499)
    stat = {"Metric": {"Namespace": name, "MetricName": "Load"}, "Period": 7200, "Stat": "p90"}
    queries = [
        {"Id": "m", "MetricStat": stat, "ReturnData": False},
        {"Id": "e", "Expression": "m / 10"},
    ]
    (result,) = client.get_metric_data(MetricDataQueries=queries, **window())["MetricDataResults"]
    assert result["Values"] == [pytest.approx(45, rel=0.03)]
    assert [it["MetricName"] for it in client.list_metrics(Namespace=name)["Metrics"]] == ["Load"]
    alarm(up, name, Threshold=0.5)
    (found,) = client.describe_alarms(AlarmNames=[name])["MetricAlarms"]
    assert (found["Threshold"], found["Period"]) == (0.5, 10)
    with refused("InvalidParameterValue", "AWS/"):
        client.put_metric_data(Namespace="AWS/ECS", MetricData=data[:1])


def test_metrics_outlive_a_restart_and_too_many_are_refused(daemon):
    server = daemon("server").start()
    client = server.client("cloudwatch")
    client.put_metric_data(
        Namespace="app",
        MetricData=[{"MetricName": "Load", "Value": 4, "Timestamp": time.time() - 120}],
    )
    server.stop()
    server.start()
    assert [it["Sum"] for it in statistics(client, "app")] == [4]

    def put(batch):
        data = [{"MetricName": f"m{batch}-{n}", "Value": 1} for n in range(1000)]
        client.put_metric_data(Namespace="app", MetricData=data)

    for batch in range(9):
        put(batch)
    with refused("LimitExceeded", "at most 10000"):
        put(9)
    put(0)


def test_an_alarm_steps_a_service_up_and_a_scheduled_action_limits_it(up, ecs, name):
    ecs.create_service(serviceName=name, taskDefinition=register(ecs, name), desiredCount=0)
    scaling, cloudwatch = up.client("application-autoscaling"), up.client("cloudwatch")
    named = {"ServiceNamespace": "ecs", "ResourceId": f"service/default/{name}"}
    target = named | {"ScalableDimension": "ecs:service:DesiredCount"}
    scaling.register_scalable_target(**target, MinCapacity=1, MaxCapacity=4)
    serving(ecs, name, 1)
    steps = [
        {"MetricIntervalLowerBound": 0, "MetricIntervalUpperBound": 10, "ScalingAdjustment": 1},
        {"MetricIntervalLowerBound": 10, "ScalingAdjustment": 2},
    ]
    policy = scaling.put_scaling_policy(
        **target,
        PolicyName="steps",
        StepScalingPolicyConfiguration={
            "AdjustmentType": "ChangeInCapacity",
            "StepAdjustments": steps,
        },
    )["PolicyARN"]
    rule(
        up,
        name,
        {"source": ["aws.cloudwatch"], "detail": {"alarmName": [name]}},
        log_target(up, name),
    )
    alarm(up, name, Period=60, AlarmActions=[policy])
    cloudwatch.put_metric_data(
        Namespace=name,
        MetricData=[{"MetricName": "Load", "Value": 50, "Timestamp": time.time() - 10}],
    )
    serving(ecs, name, 3)
    latest = scaling.describe_scaling_activities(**named)["ScalingActivities"][0]
    assert f"alarm {name} in state ALARM triggered policy steps" in latest["Cause"]
    assert wait_for(lambda: logged(up, name))[0]["detail"]["state"]["value"] == "ALARM"
    own = [{"Name": "ClusterName", "Value": "default"}, {"Name": "ServiceName", "Value": name}]
    assert (
        wait_for(lambda: statistics(cloudwatch, "AWS/ECS", "MemoryUtilization", Dimensions=own))[0][
            "Maximum"
        ]
        > 0
    )

    at = f"at({datetime.now(UTC):%Y-%m-%dT%H:%M:%S})"
    scaling.put_scheduled_action(
        **target, ScheduledActionName="night", Schedule=at, ScalableTargetAction={"MaxCapacity": 1}
    )
    wait_for(lambda: service(ecs, name)["desiredCount"] == 1)
    assert "scheduled action name night" in up.output("autoscale", name)
    assert "does not scale" in up.output("autoscale", name, "--off")
    assert "--max" in up.command("autoscale", name, "--cpu=50").stderr
    ecs.delete_service(service=name, force=True)
