"""`homeport deploy`, and the commands that change a service."""

import json

import pytest

from harness import IDLE, IMAGE, ROOT, free_port, http_get, wait_for
from steps import WEB, awslogs, container, definition_file, service, serving

pytestmark = pytest.mark.usefixtures("no_services")
QUICK = "--min-uptime=0s"


@pytest.fixture
def no_services(up):
    yield
    for each in json.loads(up.output("status", "--json")):
        up.output("rm", each["serviceName"])


def version(number, script=IDLE, **settings):
    variables = [{"name": "V", "value": str(number)}]
    return container(f"echo version $V; {script}", environment=variables, **settings)


def running(ecs, name):
    return service(ecs, name)["taskDefinition"].rsplit("/", 1)[1]


def test_create_update_scale_and_roll_back(up, ecs, name, tmp_path):
    path = definition_file(tmp_path, name, version(1, logConfiguration=awslogs(name)))
    assert f"+ log group {name}" in up.output("deploy", path, "--dry-run")
    assert ecs.list_task_definitions(familyPrefix=name)["taskDefinitionArns"] == []
    assert f"{name}:1 is serving, with 2 tasks" in up.output("deploy", path, "--count=2", QUICK)
    wait_for(lambda: up.output("logs", name).count("version 1") == 2)

    assert "no changes" in up.output("deploy", path, QUICK)
    assert len(ecs.list_task_definitions(familyPrefix=name)["taskDefinitionArns"]) == 1

    definition_file(tmp_path, name, version(2, logConfiguration=awslogs(name)))
    assert '.environment[V]: "1" -> "2"' in up.output("deploy", path, QUICK)
    tasks = json.loads(up.output("ps", name, "--json"))
    assert [task["taskDefinitionArn"][-2:] for task in tasks] == [":2", ":2"]

    up.output("scale", name, "1")
    serving(ecs, name, 1)
    up.output("rollback", name)
    assert running(ecs, name) == f"{name}:1"
    assert "has started" in up.output("events", name)


def test_a_bad_release_fails_with_its_cause_and_rolls_back(up, ecs, name, tmp_path):
    probed = {"dockerLabels": {"homeport.probe.tcp": "80"}}
    up.output("deploy", definition_file(tmp_path, name, version(1, WEB.format(80), **probed)))
    bad = definition_file(tmp_path, name, version(2, "echo no database >&2; exit 7", **probed))
    done = up.command("deploy", bad)
    assert done.returncode == 1
    for words in [f"{name}:2 is NOT serving", "code 7", "| no database", f"{name}:1 is serving"]:
        assert words in done.stdout
    assert running(ecs, name) == f"{name}:1"
    story = up.output("explain", name)
    assert "was rolled back" in story
    assert "| no database" in story


def test_a_task_that_dies_soon_after_it_starts_is_not_serving(up, name, tmp_path):
    path = definition_file(tmp_path, name, container("sleep 3; exit 1"))
    done = up.command("deploy", path, "--json")
    assert done.returncode == 1
    assert "circuit breaker" in json.loads(done.stdout)[0]["failure"]


def test_a_fixed_port_stops_the_old_task_first(up, name, tmp_path):
    port = free_port()
    path = tmp_path / "compose.yaml"
    path.write_text(f"""
services:
  {name}:
    image: {IMAGE}
    command: sh -c 'echo ${{WORD}} > /www/index.html; trap exit TERM; httpd -f -h /www & wait'
    ports: ["{port}:80"]
""")
    for word in ["one", "two"]:
        done = up.command("deploy", path, QUICK, env=up.env | {"WORD": word})
        assert (done.returncode, "stops first" in done.stderr) == (0, word == "two"), done
        assert http_get(f"http://127.0.0.1:{port}/") == (200, f"{word}\n")
    assert service(up.client(), name)["deploymentConfiguration"]["minimumHealthyPercent"] == 100
    up.output("rollback", name)
    assert http_get(f"http://127.0.0.1:{port}/") == (200, "one\n")


def test_what_can_never_run_is_a_warning_in_a_dry_run_and_changes_nothing(up, ecs, name, tmp_path):
    settings = tmp_path / "service.json"
    settings.write_text('{"loadBalancers": [{"containerPort": 80}], "platformVersion": "LATEST"}')
    for own, flags, cause in [
        (container(), ["--service", settings], "needs a targetGroupArn"),
        (container(), ["--capacity-provider=absent"], "capacity provider"),
        (container(dockerLabels={"homeport.secret-file.A": "/a"}), [], "no secret named A"),
        (container(logConfiguration=awslogs(name, prefx="p")), [], "awslogs-prefx"),
    ]:
        for more, code in [(["--dry-run"], 0), ([], 1)]:
            done = up.command("deploy", definition_file(tmp_path, name, own), *flags, *more)
            assert (done.returncode, cause in done.stderr) == (code, True), done
    assert ecs.list_task_definitions(familyPrefix=name)["taskDefinitionArns"] == []


def test_a_constraint_that_no_host_meets_is_warned_of_and_can_be_lifted(up, name, tmp_path):
    path = definition_file(tmp_path, name)
    up.output("deploy", path, QUICK)
    assert "no host meets" in up.command("deploy", path, "--constraint=attribute:a == b").stderr
    assert up.command("deploy", path, "--constraint=").stderr == ""


def test_what_cannot_be_placed_says_why(up, name, tmp_path):
    path = definition_file(tmp_path, name, container(memory=10**7))
    rehearsal = up.command("deploy", path, "--dry-run")
    assert (rehearsal.returncode, "needs 10000000 MiB" in rehearsal.stderr) == (0, True)
    done = up.command("deploy", path, "--timeout=2s")
    assert (done.returncode, "Ask for less" in done.stdout) == (1, True), done


def test_a_service_file_gives_settings_and_a_missing_cluster_is_created(up, ecs, name, tmp_path):
    settings = tmp_path / "service.yaml"
    settings.write_text(f"cluster: {name}\nserviceName: api\nenableExecuteCommand: true\n")
    path = definition_file(tmp_path, name)
    assert f"+ cluster {name}" in up.output("deploy", path, "--service", settings, "--count=0")
    described = ecs.describe_services(cluster=name, services=["api"])["services"]
    assert described[0]["enableExecuteCommand"]
    settings.write_text(up.output("status", "api", f"--cluster={name}", "--json"))
    assert "no changes" in up.output("deploy", path, "--service", settings, f"--cluster={name}")

    assert "--yes" in up.command("rm", "--cascade", name).stderr
    assert "api" in up.output("rm", "--cascade", name, "--yes")
    assert ecs.describe_clusters(clusters=[name])["clusters"][0]["status"] == "INACTIVE"


def test_a_dry_run_needs_no_server_and_fails_only_on_the_file(daemon, tmp_path):
    nobody = daemon("up")
    for example in ["web.json", "compose.yaml"]:
        assert "is valid" in nobody.output("deploy", ROOT / "examples" / example, "--dry-run")
    path = definition_file(tmp_path, "typo", container(esential=True))
    done = nobody.command("deploy", path, "--dry-run")
    assert done.returncode == 1
    assert f"{path}:13:" in done.stderr
    assert "Did you mean essential?" in done.stderr
