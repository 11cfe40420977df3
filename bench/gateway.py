"""Requests a second through the gateway, nginx and HAProxy, and its memory under a large body."""

import contextlib
import http.client
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from harness import Daemon, http_get, wait_for
from measuring import pss_mib, scratch

ROUNDS, LEAST_SHARE, MOST_GROWTH_MIB = 5, 0.8, 4
BACKEND = "10.9.0.1"
PORTS = {"homeport": 8001, "nginx": 8002, "haproxy": 8003}
NGINX = """user root; daemon off; pid {home}/{name}.pid; worker_processes {workers}; events {{}}
http {{ access_log off; keepalive_requests 1000000; {body} }}"""
SERVING = "server {{ listen 80; location / {{ return 200 ok; }} location /big {{ root {home}; }} }}"
PROXYING = f"""upstream b {{ server {BACKEND}; keepalive 64; keepalive_requests 1000000; }}
server {{ listen {PORTS["nginx"]}; location / {{ proxy_pass http://b; proxy_http_version 1.1;
proxy_set_header Connection ""; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }} }}
"""
HAPROXY = f"""listen b
mode http
bind :{PORTS["haproxy"]}
timeout connect 5s
timeout client 60s
timeout server 60s
option forwardfor
http-reuse always
server b {BACKEND}:80
"""


def start_peers(home: Path, cleanup: contextlib.ExitStack) -> None:
    (home / "haproxy").write_text(HAPROXY)
    commands = [["haproxy", "-f", f"{home}/haproxy"]]
    for name, workers, body in [
        ("back", 1, SERVING.format(home=home)),
        ("front", "auto", PROXYING),
    ]:
        (home / name).write_text(NGINX.format(home=home, name=name, workers=workers, body=body))
        commands.append(["nginx", "-e", "stderr", "-c", f"{home}/{name}"])
    for command in commands:
        cleanup.callback(cleanup.enter_context(subprocess.Popen(command)).terminate)


def publish(server: Daemon) -> None:
    elb, (subnet, *_) = server.client("elbv2"), server.client("ec2").describe_subnets()["Subnets"]
    settings = {"Protocol": "HTTP", "Port": 80, "TargetType": "ip", "VpcId": subnet["VpcId"]}
    group = elb.create_target_group(Name="b", **settings)["TargetGroups"][0]["TargetGroupArn"]
    elb.register_targets(TargetGroupArn=group, Targets=[{"Id": BACKEND}])
    (made,) = elb.create_load_balancer(Name="b", Subnets=[subnet["SubnetId"]])["LoadBalancers"]
    server.client("ec2").authorize_security_group_ingress(
        GroupId=made["SecurityGroups"][0], IpProtocol="-1", CidrIp="0.0.0.0/0"
    )
    elb.create_listener(
        LoadBalancerArn=made["LoadBalancerArn"],
        Protocol="HTTP",
        Port=PORTS["homeport"],
        DefaultActions=[{"Type": "forward", "TargetGroupArn": group}],
    )


def rate(port: int) -> float:
    url = f"http://127.0.0.1:{port}/"
    wait_for(lambda: http_get(url) == (200, "ok"))
    printed = subprocess.check_output(["wrk", "-t1", "-c32", "-d2s", url], text=True)
    if "Non-2xx" in printed or "errors" in printed:
        raise RuntimeError(printed)
    return float(re.findall(r"Requests/sec: +([\d.]+)", printed)[0])


def growth_mib(home: Path, gateway: Daemon) -> float:
    with (home / "big").open("wb") as file:
        file.truncate(1 << 30)
    sizes, connection = (
        [pss_mib(gateway)],
        http.client.HTTPConnection("127.0.0.1", PORTS["homeport"]),
    )
    connection.request("GET", "/big")
    response = connection.getresponse()
    for _ in range(64):
        if len(response.read(16 << 20)) != 16 << 20:
            raise RuntimeError("the body was cut short")
        sizes.append(pss_mib(gateway))
    return max(sizes) - sizes[0]


def main() -> bool:
    for command in ["link set lo up", f"address add {BACKEND}/32 dev lo"]:
        subprocess.run(["ip", *command.split()], check=True)
    with scratch() as name, contextlib.ExitStack() as cleanup:
        home = Path(name)
        start_peers(home, cleanup)
        server = Daemon("server", home, profile="release").start()
        cleanup.callback(server.stop)
        gateway = Daemon("gateway", home, env=server.variables(), profile="release").start()
        cleanup.callback(gateway.stop)
        publish(server)
        rounds = [{name: rate(port) for name, port in PORTS.items()} for _ in range(ROUNDS)]
        growth = growth_mib(home, gateway)
    rates = {name: statistics.median(each[name] for each in rounds) for name in PORTS}
    share = rates["homeport"] / max(rates["nginx"], rates["haproxy"])
    print(", ".join(f"{name} {each:,.0f}/s" for name, each in rates.items()), f"share {share:.2f}")
    print(f"memory grew by {growth:.1f} MiB under a body of 1 GiB")
    return share >= LEAST_SHARE and growth <= MOST_GROWTH_MIB


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        os.execvp("unshare", ["unshare", "--net", sys.executable, __file__, "inside"])
    sys.exit(not main())
