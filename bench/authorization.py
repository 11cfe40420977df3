"""Reads a second for a user, whose policies are evaluated, beside the root, which has none."""

import json
import socket
import statistics
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import IMAGE, Daemon, wait_for
from measuring import scratch

ROUNDS, BATCHES, BATCH = 41, 20, 50
MOST_COST = 0.15
MANAGED = ["AmazonEC2ContainerServiceforEC2Role", "AmazonECSTaskExecutionRolePolicy"]
ANSWERED = b"HTTP/1.1 200 "


def signed(url: str, variables: dict[str, str], operation: str, body: object) -> bytes:
    """Signed once and sent many times, so that the client costs next to nothing."""
    headers = {
        "Host": urlsplit(url).netloc,
        "Content-Type": "application/x-amz-json-1.1",
        "X-Amz-Target": f"AmazonEC2ContainerServiceV20141113.{operation}",
    }
    request = AWSRequest("POST", url, headers, json.dumps(body))
    key = Credentials(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    SigV4Auth(key, "ecs", "us-east-1").add_auth(request)
    lines = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    head = f"POST / HTTP/1.1\r\n{lines}Content-Length: {len(request.body)}\r\n\r\n"
    return head.encode() + bytes(request.body)


def rate(connection: socket.socket, request: bytes) -> float:
    began = time.monotonic()
    for _ in range(BATCHES):
        connection.sendall(request * BATCH)
        answered, rest = 0, b""
        while answered < BATCH:
            received = rest + connection.recv(1 << 20)
            if b"HTTP/1.1 4" in received or received == rest:
                raise RuntimeError(f"refused: {received[-500:]!r}")
            answered += received.count(ANSWERED)
            rest = received[1 - len(ANSWERED) :]
    return BATCHES * BATCH / (time.monotonic() - began)


def compare(server: Daemon, user: dict[str, str], operation: str, body: object) -> float:
    requests = [signed(server.url, who, operation, body) for who in (server.variables(), user)]
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 30) as connection:
        rates = [[rate(connection, request) for request in requests] for _ in range(ROUNDS)]
    as_root, as_user = (statistics.median(each) for each in zip(*rates, strict=True))
    cost = statistics.median(1 - theirs / roots for roots, theirs in rates)
    print(f"{operation:<17} root {as_root:>6,.0f}/s, user {as_user:>6,.0f}/s, cost {cost:.1%}")
    return cost


def measure(server: Daemon) -> bool:
    ecs, iam = server.client(), server.client("iam")
    app = {"name": "app", "image": IMAGE, "memory": 16}
    ecs.register_task_definition(family="web", containerDefinitions=[app])
    ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=10)
    tasks = wait_for(lambda: (found := ecs.list_tasks()["taskArns"])[9:] and found)
    user = json.loads(server.output("user", "create", "ci", "--deploy-only", "--json"))
    for name in MANAGED:
        iam.attach_user_policy(
            UserName="ci", PolicyArn=f"arn:aws:iam::aws:policy/service-role/{name}"
        )
    reads = {
        "ListTasks": {},
        "DescribeServices": {"services": ["web"]},
        "DescribeTasks": {"tasks": tasks},
    }
    worst = max(compare(server, user, operation, body) for operation, body in reads.items())
    print(f"Highest cost: {worst:.1%} (target: under {MOST_COST:.0%})")
    return worst < MOST_COST


def main() -> int:
    with scratch() as name:
        server = Daemon("server", Path(name), "--rate-limit=1000000", profile="release")
        try:
            server.start().client().create_cluster()
            with server.fleet("--hosts=3"):
                return 0 if measure(server) else 1
        finally:
            server.destroy()


if __name__ == "__main__":
    sys.exit(main())
