"""The console, in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import IDLE, IMAGE, http_get, wait_for
from stacks import Stack, parameter, resource
from steps import container, definition_file, describe, register, service, started, task_id

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    # The pages are ours, and Chromium's own sandbox cannot start as root.
    flags = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def sign_in(browser):
    """Gives a page, and fails if a script or the content security policy has complained."""
    complaints = []
    with browser.new_context() as context:

        def open_page(server):
            page = context.new_page()
            page.on("pageerror", complaints.append)
            page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
            page.on("dialog", lambda dialog: dialog.accept())
            page.goto(server.output("console").strip())
            return page

        yield open_page
    assert complaints == []


def test_a_link_signs_in_once_and_signing_out_ends_the_session(up, browser):
    link = up.output("console").strip()
    assert http_get(f"{up.url}/console/clusters/default/tasks")[0] == 401
    with browser.new_context() as context:
        page = context.new_page()
        assert "default-src 'none'" in page.goto(link).headers["content-security-policy"]
        expect(page.get_by_role("heading", name="Clusters")).to_be_visible()
        assert http_get(link)[0] == 401
        (cookie,) = context.cookies()
        assert cookie["httpOnly"]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_text("You are not signed in")).to_be_visible()
        context.add_cookies([cookie])
        assert page.reload().status == 401


def test_a_deployment_is_watched_scaled_and_rolled_back(up, ecs, sign_in, name, tmp_path):
    up.output("deploy", definition_file(tmp_path, name), "--min-uptime=0s")
    page = sign_in(up)
    page.get_by_role("link", name="default").click()
    page.get_by_role("link", name=name).click()
    up.output("deploy", definition_file(tmp_path, name, container(memory=17)), "--detach")
    expect(page.locator("#deployments")).to_contain_text(f"{name}:2")
    expect(page.locator("#tasks")).not_to_contain_text(f"{name}:1")

    page.get_by_label("Desired count").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#deployments")).to_contain_text("2 / 2")
    expect(page.get_by_role("img", name="Memory")).to_be_visible()
    page.get_by_role("button", name="Roll back").click()
    wait_for(lambda: service(ecs, name)["taskDefinition"].endswith(":1"))
    up.output("rm", name)


def test_schedules_scaling_and_a_paused_release_are_shown(up, ecs, sign_in, name, tmp_path):
    up.output("schedule", "add", name, "rate(1 day)", IMAGE, "true")
    up.output("deploy", definition_file(tmp_path, name), "--min-uptime=0s")
    up.output("autoscale", name, "--min=2", "--max=2", "--memory=90")
    hook = {"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"]}
    staged = {"strategy": "BLUE_GREEN", "bakeTimeInMinutes": 0, "lifecycleHooks": [hook]}
    ecs.update_service(service=name, forceNewDeployment=True, deploymentConfiguration=staged)
    page = sign_in(up)
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_role("link", name="default").click()
    page.get_by_role("link", name="Schedules").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_role("link", name=name).click()
    expect(page.locator("#history")).to_contain_text("Started the task")
    page.get_by_role("link", name="Scaling").click()
    expect(page.locator("#scaling")).to_contain_text("Setting desired count to 2")
    page.get_by_role("link", name=name).click()
    expect(page.locator("#deployments")).to_contain_text("100%")
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("#events")).to_contain_text("now has 100% of the traffic")
    up.output("schedule", "rm", name)
    up.output("rm", name)


def test_markup_in_logs_and_reasons_stays_text(up, ecs, sign_in, name):
    task = started(ecs, name, container(f"echo '{MARKUP}'; {IDLE}"))
    page = sign_in(up)
    page.goto(f"{up.url}/console/clusters/default/tasks/{task_id(task)}")
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    up.output("exec", task_id(task), "sh", "-c", "echo live > /proc/1/fd/1")
    expect(page.get_by_role("log")).to_contain_text("live")
    ecs.stop_task(task=task["taskArn"], reason=MARKUP)
    expect(page.locator("#summary")).to_contain_text(MARKUP)
    expect(page.locator("main b, main img")).to_have_count(0)


def test_only_the_consoles_own_form_stops_a_task(up, ecs, sign_in, name):
    task = started(ecs, name)
    page = sign_in(up)
    page.goto(f"{up.url}/console/clusters/default/tasks/{task_id(task)}")
    token = page.locator("main [name=token]").input_value()
    for given, origin in [("wrong", up.url), (token, "http://127.0.0.1:1")]:
        form = {"action": "stop", "token": given}
        assert page.request.post(page.url, form=form, headers={"Origin": origin}).status == 403
    assert describe(ecs, task["taskArn"])["desiredStatus"] == "RUNNING"
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("h1")).to_contain_text("stopped")


def test_a_host_is_drained_and_its_attributes_edited(up, sign_in):
    page = sign_in(up)
    page.goto(f"{up.url}/console/clusters/default/hosts")
    page.locator("#hosts a").first.click()
    page.get_by_role("button", name="Drain").press("Enter")
    expect(page.locator("h1")).to_contain_text("draining")
    assert json.loads(up.output("hosts", "--json"))[0]["status"] == "DRAINING"
    page.get_by_role("button", name="Activate").click()
    expect(page.locator("h1")).to_contain_text("active")
    page.get_by_label("Attribute name").fill("rack")
    page.get_by_label("Attribute value").fill("r7")
    page.get_by_role("button", name="Set").click()
    expect(page.locator("#attributes")).to_contain_text("r7")
    page.get_by_role("button", name="Remove rack").click()
    expect(page.locator("#attributes")).not_to_contain_text("r7")


def test_ten_thousand_tasks_are_paged_and_filtered_on_a_phone(daemon, sign_in):
    server = daemon("server").start()
    ecs = server.client()
    ecs.create_cluster(clusterName="default")
    with server.fleet("--hosts=100"):
        for name, count in [("many", 9_998), ("few", 2)]:
            register(ecs, name, container(memory=6))
            ecs.create_service(serviceName=name, taskDefinition=name, desiredCount=count)
        wait_for(lambda: ecs.describe_clusters()["clusters"][0]["runningTasksCount"] == 10_000, 120)
        page = sign_in(server)
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(f"{server.url}/console/clusters/default/tasks")
        ids = page.locator("#tasks a.id")
        first = ids.all_inner_texts()
        assert len(first) == 50
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_role("link", name="Next page").click()
        expect(page.get_by_role("link", name="First page")).to_be_visible()
        expect(ids).to_have_count(50)
        assert max(first) <= min(ids.all_inner_texts())
        for word, count in [("few", 2), (first[0], 1), ("absent", 0)]:
            page.get_by_role("searchbox").fill(word)
            page.keyboard.press("Enter")
            expect(ids).to_have_count(count)


def test_the_first_page_shows_who_leads(servers, sign_in):
    first, second = servers(2)
    page = sign_in(second)
    expect(page.get_by_role("row", name=first.url)).to_contain_text("leader")
    expect(page.get_by_role("row", name=second.url)).to_contain_text("standby")


def test_a_stack_shows_its_outputs_and_why_an_update_failed(up, sign_in, name):
    outputs = {"Note": {"Value": MARKUP}}
    template = {"Description": MARKUP, "Resources": {"Kept": parameter()}, "Outputs": outputs}
    stack = Stack(up, name).create(template)
    page = sign_in(up)
    page.goto(f"{up.url}/console/clusters/default/tasks")
    page.get_by_role("link", name="Stacks").click()
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("row", name="Note")).to_contain_text(MARKUP)
    template["Resources"]["Bad"] = resource("EC2::VPC", CidrBlock="nonsense")
    stack.update(template, ends="UPDATE_ROLLBACK_COMPLETE")
    failure = page.get_by_role("row", name="create failed").filter(has_text="nonsense")
    expect(failure).to_have_count(1)
    expect(failure).to_contain_text("Bad")
    expect(page.locator("main b, main img")).to_have_count(0)
