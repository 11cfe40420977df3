"""Three hosts that run awsvpc tasks, behind a gateway."""

import os
import subprocess
from urllib.parse import urlsplit

from containers import exec_command
from harness import wait_for
from identities import join_flags
from steps import container, reaches, register, run, runtime_id
from testhost import Site

SITE = (
    "mkdir -p /www/cgi-bin; echo $WORD > /www/index.html; echo serving;"
    "printf '#!/bin/sh\\ncat >/dev/null\\necho\\necho ok\\n' > /www/cgi-bin/ok;"
    "chmod +x /www/cgi-bin/ok; trap 'exit 0' TERM; httpd -f -p 80 -h /www & wait"
)
FARGATE = {
    "networkMode": "awsvpc",
    "requiresCompatibilities": ["FARGATE"],
    "cpu": "256",
    "memory": "512",
}


def install(site, daemon, *flags):
    """A server, an agent on each host, and a gateway."""
    server = daemon("server", *flags)
    server.env["HOMEPORT_LISTEN"] = f"0.0.0.0:{urlsplit(server.url).port}"
    server.url = server.url.replace("http:", "https:")
    flags, ecs = join_flags(server.start(), "--uses=3"), server.client()
    server.agents = []
    for number, host in enumerate(site.hosts):
        env = host.env | {
            "HOMEPORT_LINK_LOCAL_METADATA": "true",
            "HOMEPORT_VPC_NETWORKING": "true",
            "HOMEPORT_DNS_SERVERS": f'["{Site.ADDRESS}:53"]',
            "ECS_INSTANCE_ATTRIBUTES": f'{{"number": "{number}"}}',
        }
        server.agents.append(daemon("agent", *flags, env=env))
        server.agents[-1].wrapper = host.wrapper
        server.agents[-1].start()
    wait_for(lambda: all("is connected" in agent.log.read_text() for agent in server.agents))
    for arn in ecs.list_container_instances()["containerInstanceArns"]:
        ecs.put_attributes(
            attributes=[{"name": "homeport.fargate", "value": "true", "targetId": arn}]
        )
    env = server.variables() | {"HOMEPORT_VPC_NETWORKING": "true"}
    server.gateway = daemon("gateway", f"--overlay-address={Site.ADDRESS}", env=env).start()
    return server


def web(word="", **settings):
    own = {
        "portMappings": [{"containerPort": 80}],
        "environment": [{"name": "WORD", "value": word}],
    }
    return container(SITE, **own | settings)


def on_host(number):
    return [{"type": "memberOf", "expression": f"attribute:number == {number}"}]


def address(task):
    details = {each["name"]: each["value"] for each in task["attachments"][0]["details"]}
    return details["privateIPv4Address"]


def behind_balancer(ecs, vpc, definition, port=None, **settings):
    targets = vpc.target_group(vpc.name, 80)
    balancer = vpc.balancer(targets, port)
    ecs.create_service(
        serviceName=vpc.name,
        taskDefinition=definition,
        networkConfiguration=vpc.configuration(vpc.group("web", 80, balancer.group)),
        loadBalancers=[{"targetGroupArn": targets, "containerName": "app", "containerPort": 80}],
        **{"desiredCount": 1} | settings,
    )
    return balancer


def shell(site, task):
    """Runs scripts in a task, and gives their output."""
    (host,) = [it for it in site.hosts if it.has(runtime_id(task))]
    options = {"env": os.environ | host.env, "text": True, "stdin": subprocess.DEVNULL}

    def run_script(script):
        command = [*exec_command(runtime_id(task)), "sh", "-c", f"{script}; true"]
        return subprocess.check_output(command, **options)

    return run_script


def fetch(url):
    return f"timeout 2 wget -qO- http://{url} 2>/dev/null"


def web_task(ecs, vpc, group, host, **settings):
    definition = register(ecs, "lone", web("here", **settings), networkMode="awsvpc")
    where = {
        "networkConfiguration": vpc.configuration(group),
        "placementConstraints": on_host(host),
    }
    return reaches(ecs, run(ecs, definition, **where), "RUNNING")
