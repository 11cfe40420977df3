"""`up`, whose gateway and `awsvpc` tasks share a machine."""

import json
import socket

from harness import http_get
from testhost import ip
from vpc_site import FARGATE, SITE, web


def test_a_fargate_definition_is_published_and_a_taken_port_is_named(host, daemon, tmp_path):
    ip("link add uplink up type bridge")
    ip("address add 10.77.0.2/24 dev uplink")
    up, file = daemon("up", env={"HOMEPORT_VPC_NETWORKING": "true"}).start(), tmp_path / "web.json"
    own = web("near")
    own["command"][-1] = f"head -c 3000000 /dev/zero > /www/large; {SITE}"
    file.write_text(json.dumps({"family": "web", "containerDefinitions": [own]} | FARGATE))
    assert ":8080" in up.output("deploy", file, "--publish=8080:80")
    assert http_get("http://127.0.0.1:8080/") == (200, "near\n")
    assert len(http_get("http://127.0.0.1:8080/large")[1]) == 3_000_000

    with socket.create_server(("127.0.0.1", 8081)):
        taken = up.command("deploy", file, "--publish=8081:80")
    assert (taken.returncode, "cannot listen on 127.0.0.1:8081" in taken.stderr) == (1, True)
    for wrong, cause in [("127.0.0.1:80:80", "--gateway-address"), ("80:80/udp", "no UDP")]:
        assert cause in up.command("deploy", file, f"--publish={wrong}").stderr
