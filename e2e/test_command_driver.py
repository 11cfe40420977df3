"""The operator's executable as the driver, and groups with no driver at all."""

import datetime
import http.server
import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness import wait_for
from identities import role, trusting
from scaling import SPOT, Scaling, attributes, encoded, share
from steps import describe, events, reaches, refused, register, run, serving

# A machine is a file with its order in it. A test may put a script in the way of each verb.
DRIVER = r"""#!/bin/sh
cd "$(dirname "$0")"
input=$(cat)
id=$(echo "$input" | sed -n 's/.*"instanceId":"\([^"]*\)".*/\1/p')
[ "$1" = list ] || echo "$1 $id" >> calls
[ ! -e "before-$1" ] || . "./before-$1"
case $1 in
launch) echo "$input" > "$id.new"; mv "$id.new" "$id.json"; echo '{"address": "10.9.8.7"}' ;;
terminate) rm -f "$id.json" ;;
list) ids=$(ls | sed -n 's/\(.*\)\.json$/{"instanceId": "\1"}/p' | paste -sd,)
      echo "{\"instances\": [$ids]}" ;;
esac
"""


class Cloud:
    def __init__(self, directory, daemon):
        self.directory, self.daemon = directory, daemon
        directory.mkdir()
        (directory / "driver").write_text(DRIVER)
        (directory / "driver").chmod(0o755)

    def start(self, *flags, tls=False):
        driver = ["--instance-driver=command", f"--instance-driver-command={self.directory}/driver"]
        server = self.daemon("server", *driver, *flags)
        aws = Scaling((server.with_tls() if tls else server).start())
        aws.ecs.create_cluster()
        return aws

    def before(self, verb, script):
        (self.directory / "new").write_text(script)
        (self.directory / "new").rename(self.directory / f"before-{verb}")

    def calls(self):
        return [line.split() for line in (self.directory / "calls").read_text().splitlines()]

    def machines(self):
        return sorted(each.stem for each in self.directory.glob("*.json"))

    def order(self, instance):
        return json.loads((self.directory / f"{instance}.json").read_text())

    def boot(self, known=()):
        """Starts the agent of the next machine."""
        instance = min(wait_for(lambda: set(self.machines()) - set(known)))
        self.daemon("agent", env=self.order(instance)["agentConfig"]).start()
        return instance


@pytest.fixture
def cloud(tmp_path, daemon):
    return Cloud(tmp_path / "cloud", daemon)


def test_a_machine_joins_over_tls_once_and_only_if_its_profile_allows(cloud):
    aws = cloud.start(tls=True)
    iam = aws.server.client("iam")
    role(aws.server, "node", trust=trusting({"Service": "ec2.amazonaws.com"}))
    iam.create_instance_profile(InstanceProfileName="node")
    iam.add_role_to_instance_profile(InstanceProfileName="node", RoleName="node")
    template = aws.template("pool", IamInstanceProfile={"Name": "node"})
    aws.create_group("pool", MinSize=1, LaunchTemplate=template)
    config = cloud.order(*wait_for(cloud.machines))["agentConfig"]
    assert aws.server.variables()["AWS_SECRET_ACCESS_KEY"] not in json.dumps(config)

    agent = cloud.daemon("agent", env=config)
    assert agent.launch().wait(30) == 1
    assert "ecs:RegisterContainerInstance" in agent.log.read_text()
    policy = "arn:aws:iam::aws:policy/service-role/AmazonEC2ContainerServiceforEC2Role"
    iam.attach_role_policy(RoleName="node", PolicyArn=policy)
    agent.start()
    wait_for(lambda: "is connected" in agent.log.read_text())
    assert cloud.daemon("agent", env=config).launch().wait(30) == 1


def test_one_small_task_launches_one_machine_of_the_operators_own_type(cloud, tmp_path):
    (tmp_path / "types").write_text('{"rack.large": {"vcpus": 16, "memoryMiB": 65536}}')
    aws = cloud.start(f"--instance-types={tmp_path}/types", "--zones=cellar")
    template = aws.template("pool", "#!/bin/sh", InstanceType="rack.large", KeyName="ops")
    tags = [{"Key": "team", "Value": "$(blue)", "PropagateAtLaunch": True}]
    aws.create_group("pool", LaunchTemplate=template, VPCZoneIdentifier="one,two", Tags=tags)
    aws.create_provider("pool")
    aws.create_cluster("default", share("pool"))
    task = run(aws.ecs, register(aws.ecs, "job"))
    assert describe(aws.ecs, task)["lastStatus"] == "PROVISIONING"

    instance = cloud.boot()
    assert reaches(aws.ecs, task, "RUNNING")["capacityProviderName"] == "pool"
    assert cloud.calls() == [["launch", instance]]
    order = cloud.order(instance)
    assert order["settings"]["KeyName"] == "ops"
    expected = {
        "instanceType": "rack.large",
        "vcpus": 16,
        "memoryMiB": 65536,
        "availabilityZone": "cellar",
        "subnetIds": ["one", "two"],
        "lifecycle": "on-demand",
        "userData": encoded("#!/bin/sh"),
        "tags": {"team": "$(blue)"},
    }
    assert {name: order[name] for name in expected} == expected
    assert aws.instances()[0]["PrivateIpAddress"] == "10.9.8.7"
    assert attributes(aws.hosts()[instance])["ecs.availability-zone"] == "cellar"

    with refused("ResourceInUse", instance, "ForceDelete"):
        aws.autoscaling.delete_auto_scaling_group(AutoScalingGroupName="pool")
    aws.autoscaling.delete_auto_scaling_group(AutoScalingGroupName="pool", ForceDelete=True)
    wait_for(lambda: aws.group("pool") is None)
    assert describe(aws.ecs, task)["containers"][0]["exitCode"] == 0
    assert (cloud.machines(), aws.hosts()) == ([], {})


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'quota <exceeded>' >&2; exit 7", ["exit status: 7", "quota <exceeded>"]),
        ("echo thinking >&2; sleep 999", ["did not answer within 2 s", "thinking"]),
        (r"printf 'Created \377\001 VM'; exit", ["not its JSON", "Created"]),
        ("""echo '{"address": "soon"}'; exit""", ["not its JSON", "soon"]),
        ("head -c 20M /dev/zero; sleep 999", ["over 16 MiB"]),
        ('echo "$input" >&2; exit 1', ['"AWS_SECRET_ACCESS_KEY":"(secret)"']),
        ("", ["did not register with a cluster within 2 s"]),
    ],
    ids=["fails", "hangs", "nonsense", "bad-address", "floods", "tells-the-key", "never-registers"],
)
def test_a_bad_launch_ends_in_an_activity_and_then_backs_off(cloud, script, words):
    cloud.before("launch", script)
    aws = cloud.start("--launch-timeout=" + ("2s" if "did not" in words[0] else "5m"))
    aws.create_group("pool", DesiredCapacity=1)
    first, second = wait_for(lambda: len(found := aws.activities("pool")) > 1 and found[:2])
    assert first["StatusCode"] == "Failed"
    assert all(each in first["StatusMessage"] for each in words), first["StatusMessage"]
    assert (second["StartTime"] - first["EndTime"]).total_seconds() > 1.9
    instance = first["Description"].split()[-1]
    wait_for(lambda: instance not in aws.states("pool"))
    assert ["terminate", instance] in cloud.calls()


def test_a_launch_that_a_killed_server_began_is_ended_and_repeated_with_its_key(cloud):
    cloud.before("launch", "echo $$ > pid.new; mv pid.new pid; sleep 999")
    aws = cloud.start()
    aws.create_group("pool", DesiredCapacity=1)
    wait_for((cloud.directory / "pid").exists)
    aws.server.stop(signal.SIGKILL)
    command = Path("/proc", (cloud.directory / "pid").read_text().strip(), "cmdline")
    wait_for(lambda: subprocess.run(["grep", "-qs", "driver", command], check=False).returncode)
    cloud.before("launch", "")
    aws.server.start()
    instance = cloud.boot()
    assert aws.in_service("pool", 1) == cloud.machines() == [instance]
    assert cloud.calls() == [["launch", instance]] * 2


def test_a_termination_that_fails_says_why_and_is_tried_again(cloud):
    cloud.before("terminate", "echo 'hypervisor is away' >&2; exit 1")
    aws = cloud.start()
    aws.create_group("pool", DesiredCapacity=1)
    instance = cloud.boot()
    aws.autoscaling.terminate_instance_in_auto_scaling_group(
        InstanceId=instance, ShouldDecrementDesiredCapacity=True
    )
    wait_for(lambda: "hypervisor is away" in aws.activities("pool")[-1].get("StatusMessage", ""))
    assert aws.states("pool") == {instance: "Terminating"}
    cloud.before("terminate", "")
    aws.in_service("pool", 0)
    assert cloud.machines() == []


def test_the_drivers_notice_moves_a_task_before_its_host_goes(cloud):
    aws = cloud.start()
    aws.create_group("pool", LaunchTemplate=aws.template("pool", **SPOT))
    aws.create_provider("pool")
    aws.create_cluster("default", share("pool"))
    aws.ecs.create_service(serviceName="web", taskDefinition=register(aws.ecs, "a"), desiredCount=1)
    doomed = cloud.boot()
    (old,) = serving(aws.ecs, "web", 1)

    at = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=2)
    notice = {"instances": [{"instanceId": doomed, "interruptionTime": at.isoformat()}]}
    cloud.before("list", f"[ ! -e {doomed}.json ] || {{ echo '{json.dumps(notice)}'; exit; }}")
    heir = cloud.boot(known=[doomed])
    assert aws.in_service("pool", 1) == [heir]
    (new,) = serving(aws.ecs, "web", 1)
    assert describe(aws.ecs, old["taskArn"])["stoppingAt"] > new["startedAt"]


def test_with_no_driver_a_group_says_so_and_takes_the_operators_host(daemon):
    aws = Scaling(daemon("server").start())
    aws.create_group("pool")
    aws.create_provider("pool")
    aws.create_cluster("default", share("pool"))
    aws.ecs.create_service(serviceName="web", taskDefinition=register(aws.ecs, "a"), desiredCount=1)
    (activity,) = wait_for(lambda: aws.activities("pool", "Failed"))
    assert "homeport agent --group pool" in activity["StatusMessage"]
    wait_for(lambda: "no --instance-driver" in events(aws.ecs, "web"))

    daemon(
        "agent", "--group=pool", f"--server={aws.server.url}", env=aws.server.variables()
    ).start()
    serving(aws.ecs, "web", 1)
    (instance,) = aws.in_service("pool", 1)
    assert aws.hosts()[instance]["capacityProviderName"] == "pool"


def test_an_agent_takes_its_facts_and_its_notice_from_the_metadata_that_it_is_told_of(daemon):
    items = {
        "instance-type": "m5.large",
        "instance-life-cycle": "spot",
        "placement/availability-zone": "eu-west-1b",
    }

    class Metadata(http.server.BaseHTTPRequestHandler):
        def answer(self, text):
            self.send_response(200 if text else 404)
            self.end_headers()
            self.wfile.write((text or "").encode())

        def do_PUT(self):
            self.answer("token")

        def do_GET(self):
            has_token = self.headers["X-aws-ec2-metadata-token"] == "token"
            self.answer(has_token and items.get(self.path.removeprefix("/latest/meta-data/")))

    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        flag = f"--instance-metadata=http://127.0.0.1:{service.server_port}"
        ecs = daemon("up", flag, env={"ECS_ENABLE_SPOT_INSTANCE_DRAINING": "true"}).start().client()
        arns = ecs.list_container_instances()["containerInstanceArns"]
        (host,) = ecs.describe_container_instances(containerInstances=arns)["containerInstances"]
        names = ["ecs.instance-type", "homeport.lifecycle", "ecs.availability-zone"]
        assert [attributes(host)[name] for name in names] == list(items.values())
        assert host["status"] == "ACTIVE"
        items["spot/instance-action"] = '{"action": "terminate", "time": "2030-01-01T00:00:00Z"}'
        wait_for(lambda: ecs.list_container_instances(status="DRAINING")["containerInstanceArns"])
        service.shutdown()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--instance-driver=command"], "--instance-driver-command FILE"),
        (["--instance-driver=command", "--instance-driver-command=/etc"], "cannot run"),
        (["--instance-types=/etc/passwd"], "--instance-types"),
    ],
)
def test_a_server_does_not_start_with_a_driver_that_cannot_work(daemon, flags, words):
    done = daemon("server").command("server", *flags)
    assert done.returncode
    assert words in done.stderr
