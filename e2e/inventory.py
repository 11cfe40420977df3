"""What an installation holds."""

LISTS = {
    "autoscaling": ["describe_auto_scaling_groups", "describe_launch_configurations"],
    "cloudwatch": ["describe_alarms"],
    "ec2": [
        "describe_addresses",
        "describe_internet_gateways",
        "describe_launch_templates",
        "describe_nat_gateways",
        "describe_route_tables",
        "describe_security_groups",
        "describe_subnets",
        "describe_vpc_endpoints",
        "describe_vpcs",
    ],
    "ecs": ["describe_capacity_providers", "list_clusters", "list_task_definitions"],
    "elbv2": ["describe_load_balancers", "describe_target_groups"],
    "events": ["list_api_destinations", "list_connections", "list_rules"],
    "iam": ["list_instance_profiles", "list_policies", "list_roles", "list_users"],
    "lambda": ["list_functions"],
    "scheduler": ["list_schedules"],
    "secretsmanager": ["list_secrets"],
    "servicediscovery": ["list_namespaces", "list_services"],
    "ssm": ["describe_parameters"],
}


def inventory(server):
    """All that a stack could leave behind, but for log groups, which CDK's retain."""
    found = {}
    for service, calls in LISTS.items():
        client = server.client(service)
        found |= {it: getattr(client, it)() | {"ResponseMetadata": None} for it in calls}
    return found | {"machines": list(server.data.glob("server/instances/i-*"))}
