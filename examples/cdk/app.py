"""A cluster on its own hosts, and a service behind a balancer, as two stacks.

    pip install -r requirements.txt
    python app.py                      # as `cdk synth` does
    homeport stack deploy cdk.out -p Release=v1

Nothing here is particular to Homeport. Start it with `sudo -E homeport up --instance-driver local`.
"""

import os

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_ecs_patterns as patterns

SERVE = 'echo "$RELEASE" > /index.html; trap "exit 0" TERM; httpd -f -p 8080 -h / & wait'


def platform(app: cdk.App) -> ecs.Cluster:
    stack = cdk.Stack(app, "platform")
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1, restrict_default_security_group=True)
    cluster = ecs.Cluster(stack, "Cluster", vpc=vpc)
    cluster.add_capacity("Hosts", instance_type=ec2.InstanceType("t3.large"))
    return cluster


def web(app: cdk.App, cluster: ecs.Cluster) -> None:
    stack = cdk.Stack(app, "web")
    release = cdk.CfnParameter(stack, "Release", default="v1")
    service = patterns.ApplicationLoadBalancedEc2Service(
        stack,
        "Web",
        cluster=cluster,
        desired_count=2,
        min_healthy_percent=100,
        memory_limit_mib=32,
        listener_port=8080,
        circuit_breaker=ecs.DeploymentCircuitBreaker(rollback=True),
        task_image_options=patterns.ApplicationLoadBalancedTaskImageOptions(
            image=ecs.ContainerImage.from_asset(os.path.join(os.path.dirname(__file__), "image")),
            command=["sh", "-c", SERVE],
            container_port=8080,
            environment={"RELEASE": release.value_as_string},
        ),
    )
    scaling = service.service.auto_scale_task_count(min_capacity=2, max_capacity=6)
    scaling.scale_on_cpu_utilization("Cpu", target_utilization_percent=60)


def main() -> None:
    app = cdk.App(outdir=os.environ.get("CDK_OUTDIR", "cdk.out"), analytics_reporting=True)
    web(app, platform(app))
    app.synth()


if __name__ == "__main__":
    main()
