"""Canary and blue/green deployments, through a real gateway."""

from concurrent.futures import ThreadPoolExecutor

from automation import alarm, function
from balancers import Load, Vpc, forward
from harness import free_port, http_get, wait_for
from identities import allow, denied, role, trusting, user
from steps import container, definition_file, events, invalid, register, service

# Its health check passes, whatever it answers its users.
APP = """
mkdir /www/cgi-bin; echo {0} > /www/index.html
printf '#!/bin/sh\\nprintf "Status: {1} X\\\\r\\\\n\\\\r\\\\n{0}"' > /www/cgi-bin/ok; chmod +x /www/cgi-bin/ok
trap 'exit 0' TERM; httpd -f -p 80 -h /www & wait
"""


def app(version, status=200):
    return container(APP.format(version, status), portMappings=[{"containerPort": 80}])


def latest(ecs, name):
    arns = [service(ecs, name)["currentServiceDeployment"]]
    return ecs.describe_service_deployments(serviceDeploymentArns=arns)["serviceDeployments"][0]


def paused_at(ecs, name, stage):
    def check():
        found = latest(ecs, name)
        waiting = [
            it for it in found.get("lifecycleHookDetails", []) if it["status"] == "AWAITING_ACTION"
        ]
        return found.get("lifecycleStage") == stage and waiting and (found, waiting[0]["hookId"])

    return wait_for(check)


def balanced(up, ecs, name):
    """A service at v1, its balancer, and a copy of that for its test listener."""
    vpc = Vpc(up, name)
    blue, green = (vpc.target_group(name + it, 80, "instance") for it in "bg")
    balancer = vpc.balancer(blue)
    trial = balancer.at(balancer.address)
    trial.port = free_port()
    listener = vpc.elb.create_listener(
        LoadBalancerArn=balancer.arn, Protocol="HTTP", Port=trial.port, DefaultActions=forward(blue)
    )
    (default,) = vpc.elb.describe_rules(ListenerArn=balancer.listener)["Rules"]
    vpc.ec2.authorize_security_group_ingress(
        GroupId=balancer.group,
        IpProtocol="tcp",
        FromPort=trial.port,
        ToPort=trial.port,
        CidrIp="0.0.0.0/0",
    )
    advanced = {
        "alternateTargetGroupArn": green,
        "productionListenerRule": default["RuleArn"],
        "testListenerRule": listener["Listeners"][0]["ListenerArn"],
    }
    port = {
        "targetGroupArn": blue,
        "containerName": "app",
        "containerPort": 80,
        "advancedConfiguration": advanced,
    }
    ecs.create_service(
        serviceName=name,
        taskDefinition=register(ecs, name, app("v1")),
        desiredCount=1,
        loadBalancers=[port],
    )
    balancer.answers()
    wait_for(lambda: latest(ecs, name)["status"] == "SUCCESSFUL")
    assert service(ecs, name)["loadBalancers"] == [port]
    return balancer, trial


def test_a_canary_that_answers_500_trips_its_alarm_having_had_only_its_share(up, ecs, name):
    balancer, _ = balanced(up, ecs, name)
    dimensions = [{"Name": "LoadBalancer", "Value": balancer.arn.split("/", 1)[1]}]
    errors = {"Namespace": "AWS/ApplicationELB", "Dimensions": dimensions, "Statistic": "Sum"}
    alarm(
        up, name, "HTTPCode_Target_5XX_Count", **errors, Period=60, TreatMissingData="notBreaching"
    )
    configuration = {
        "strategy": "CANARY",
        "canaryConfiguration": {"canaryPercent": 10, "canaryBakeTimeInMinutes": 10},
        "alarms": {"alarmNames": [name], "enable": True, "rollback": True},
    }
    ecs.update_service(
        service=name,
        taskDefinition=register(ecs, name, app("v2", 500)),
        deploymentConfiguration=configuration,
    )
    arns = [latest(ecs, name)["serviceDeploymentArn"]]
    wait_for(lambda: "now has 10% of the traffic" in events(ecs, name))
    assert "10%" in up.output("status", name)

    def ended():
        (found,) = ecs.describe_service_deployments(serviceDeploymentArns=arns)[
            "serviceDeployments"
        ]
        return found["status"] == "ROLLBACK_SUCCESSFUL" and found

    with Load(balancer) as load:
        assert wait_for(ended)["alarms"]["triggeredAlarmNames"] == [name]
    assert set(load.failures) == {(500, "v2")}
    assert len(load.failures) <= load.count / 10
    assert {balancer.ask("/cgi-bin/ok")[:2] for _ in range(20)} == {(200, "v1")}
    ecs.delete_service(service=name, force=True)


def test_a_good_canary_passes_its_hooks_and_loses_no_request(up, ecs, name):
    balancer, trial = balanced(up, ecs, name)
    approve = """case $event in
        *again*) echo '{"hookStatus": "SUCCEEDED"}';;
        *) echo '{"hookStatus": "IN_PROGRESS", "callBackDelay": 1, "hookDetails": {"again": 1}}';;
    esac"""
    trust = trusting({"Service": "ecs.amazonaws.com"})
    hooks = [
        {
            "hookTargetArn": function(up, name, approve),
            "roleArn": role(up, name, allow("lambda:InvokeFunction"), trust=trust),
            "lifecycleStages": ["POST_SCALE_UP"],
        },
        {
            "targetType": "PAUSE",
            "lifecycleStages": ["POST_TEST_TRAFFIC_SHIFT", "POST_PRODUCTION_TRAFFIC_SHIFT"],
        },
    ]
    configuration = {
        "strategy": "CANARY",
        "canaryConfiguration": {"canaryPercent": 25, "canaryBakeTimeInMinutes": 0},
        "bakeTimeInMinutes": 0,
        "lifecycleHooks": hooks,
    }
    with Load(balancer) as load:
        ecs.update_service(
            service=name,
            taskDefinition=register(ecs, name, app("v2")),
            deploymentConfiguration=configuration,
        )
        found, hook = paused_at(ecs, name, "POST_TEST_TRAFFIC_SHIFT")
        assert found["lifecycleHookDetails"][0]["status"] == "SUCCEEDED"
        assert (balancer.ask()[1], trial.ask()[1]) == ("v1\n", "v2\n")
        own = {"serviceDeploymentArn": found["serviceDeploymentArn"]}
        with invalid("not paused"):
            ecs.continue_service_deployment(**own, hookId="other")
        ecs.continue_service_deployment(**own, hookId=hook)
        paused_at(ecs, name, "POST_PRODUCTION_TRAFFIC_SHIFT")
        assert "is serving" in up.output("continue", name)
        load.has_lost_nothing()
    assert "now has 25% of the traffic" in events(ecs, name)
    assert (balancer.ask()[1], service(ecs, name)["runningCount"]) == ("v2\n", 1)

    (port,) = service(ecs, name)["loadBalancers"]
    with denied("elasticloadbalancing:ModifyRule"):
        up.client(**user(up, name, allow("ecs:*"))).update_service(
            service=name, loadBalancers=[port]
        )
    rolling = {"strategy": "ROLLING", "lifecycleHooks": []}
    with invalid(f"now goes to targetgroup/{name}g"):
        ecs.update_service(
            service=name,
            deploymentConfiguration=rolling,
            loadBalancers=[port | {"advancedConfiguration": {}}],
        )
    ecs.delete_service(service=name, force=True)
    up.client("lambda").delete_function(FunctionName=name)


def test_deploy_makes_a_canary_of_a_published_service(up, ecs, name, tmp_path):
    def deploy(version, *flags):
        return up.command("deploy", definition_file(tmp_path, name, app(version)), *flags)

    assert "--publish" in deploy("v1", "--canary=20").stderr
    assert "0.1 to 100" in deploy("v1", "--canary=200").stderr
    publish = f"--publish={(port := free_port())}:80"
    assert deploy("v1", publish).returncode == 0
    alarm(up, name)
    cloudwatch, flags = up.client("cloudwatch"), ["--canary=20", "--bake=5m", f"--alarm={name}"]
    with ThreadPoolExecutor() as pool:
        bad = pool.submit(deploy, "bad", *flags)
        wait_for(lambda: "is baking with 20%" in events(ecs, name))
        cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason="test")
        assert f"It was rolled back. The cause: the alarm {name} went off" in bad.result().stdout
    cloudwatch.set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason="test")
    assert "has gone off already" in deploy("v2").stderr
    assert "advancedConfiguration" in service(ecs, name)["loadBalancers"][0]

    done = deploy("v2", "--bake=0m", "--alarm=")
    assert done.returncode == 0, done
    assert "now has 20% of the traffic" in done.stdout
    assert "no changes" in deploy("v2", publish).stdout

    assert deploy("v3", "--rolling").returncode == 0
    assert http_get(f"http://127.0.0.1:{port}/") == (200, "v3\n")
    up.output("rm", name)
    assert name not in str(up.client("elbv2").describe_target_groups()["TargetGroups"])
