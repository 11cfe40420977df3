"""What the tests of networks and load balancers do."""

import copy
import http.client
import threading

from harness import free_port, wait_for

FAST = {"HealthCheckIntervalSeconds": 5, "HealthCheckTimeoutSeconds": 2, "HealthyThresholdCount": 2}


class Vpc:
    def __init__(self, server, name, cidr="10.0.0.0/16", subnet="10.0.1.0/24"):
        self.ec2, self.elb, self.name = server.client("ec2"), server.client("elbv2"), name
        self.id = self.ec2.create_vpc(CidrBlock=cidr)["Vpc"]["VpcId"]
        self.subnet = self.ec2.create_subnet(VpcId=self.id, CidrBlock=subnet)["Subnet"]["SubnetId"]

    def group(self, name, port=None, source=None):
        group = self.ec2.create_security_group(GroupName=name, Description=name, VpcId=self.id)
        if port:
            self.ec2.authorize_security_group_ingress(**rule(group["GroupId"], port, source))
        return group["GroupId"]

    def configuration(self, group):
        return {"awsvpcConfiguration": {"subnets": [self.subnet], "securityGroups": [group]}}

    def target_group(self, name, port, kind="ip", protocol="HTTP", **more):
        settings = {"Port": port, "Protocol": protocol, "TargetType": kind, "VpcId": self.id}
        made = self.elb.create_target_group(Name=name, **settings, **FAST, **more)
        return made["TargetGroups"][0]["TargetGroupArn"]

    def balancer(self, targets, port=None, **settings):
        return Balancer(self, targets, port or free_port(), **settings)


def rule(group, port, source=None):
    origin = {"UserIdGroupPairs": [{"GroupId": source}]} if source else {}
    origin = origin or {"IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
    permission = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port} | origin
    return {"GroupId": group, "IpPermissions": [permission]}


def forward(targets):
    return [{"Type": "forward", "TargetGroupArn": targets}]


class Balancer:
    address = "127.0.0.1"

    def __init__(self, vpc, targets, port, protocol="HTTP"):
        self.port, self.group = port, vpc.group("balancer", port)
        (made,) = vpc.elb.create_load_balancer(
            Name=vpc.name,
            Subnets=[vpc.subnet],
            SecurityGroups=[self.group],
            Type="network" if protocol == "TCP" else "application",
        )["LoadBalancers"]
        self.arn, self.name = made["LoadBalancerArn"], made["DNSName"]
        self.listener = vpc.elb.create_listener(
            LoadBalancerArn=self.arn, Protocol=protocol, Port=port, DefaultActions=forward(targets)
        )["Listeners"][0]["ListenerArn"]

    def at(self, address):
        """As another gateway serves it."""
        other = copy.copy(self)
        other.address = address
        return other

    def ask(self, path="/", method="GET", body=None, **headers):
        """The status, body and headers, or the error."""
        connection = http.client.HTTPConnection(self.address, self.port, timeout=10)
        try:
            connection.request(method, path, body, {"Host": self.name} | headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers
        except (OSError, http.client.HTTPException) as error:
            return None, repr(error), {}
        finally:
            connection.close()

    def answers(self, status=200, path="/"):
        return wait_for(lambda: (reply := self.ask(path))[0] == status and reply)


class Load(threading.Thread):
    """Requests that may not be retried, so that the gateway cannot hide a lost one."""

    def __init__(self, balancer):
        super().__init__()
        self.balancer, self.done, self.count, self.failures = balancer, threading.Event(), 0, []

    def run(self):
        while not self.done.wait(0.01) and self.count < 50_000:
            status, text, _ = self.balancer.ask("/cgi-bin/ok", "POST", b"x")
            self.count += 1
            if status != 200:
                self.failures.append((status, text))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.join()

    def has_lost_nothing(self):
        until = self.count + 20
        wait_for(lambda: self.count > until)
        assert self.failures == []
