"""What the tests of rules, schedules, functions and alarms do."""

import contextlib
import http.server
import json
import threading

from harness import IMAGE, wait_for
from identities import ACCOUNT, role, trusting
from steps import PREFIX

CLUSTER = f"{PREFIX}:cluster/default"
ALLOW_LOOPBACK = "--allow-destinations=127.0.0.1/32"
# Lambda's runtime interface in a shell. The handler has $event, and prints its answer.
RUNTIME = """
trap 'exit 0' TERM; api=http://$AWS_LAMBDA_RUNTIME_API/2018-06-01/runtime/invocation
while :; do
  wget -SqO /tmp/event $api/next 2>/tmp/head & wait $! || exit 9
  event=$(cat /tmp/event) id=$(awk 'tolower($1) ~ /request-id/ {print $2}' /tmp/head)
  answer=$(HANDLER) && end=response || end=error
  wget -qO /dev/null --post-data "$answer" $api/$id/$end
done
"""


def function(server, name, handler, *statements, **settings):
    trust = trusting({"Service": "lambda.amazonaws.com"})
    usual = {
        "Code": {"ImageUri": IMAGE},
        "ImageConfig": {"Command": ["sh", "-c", RUNTIME.replace("HANDLER", handler)]},
        "MemorySize": 16,
        "Timeout": 30,
    }
    return server.client("lambda").create_function(
        FunctionName=name,
        Role=role(server, f"{name}-function", *statements, trust=trust),
        PackageType="Image",
        **usual | settings,
    )["FunctionArn"]


def rule(server, name, pattern, *targets):
    events = server.client("events")
    arn = events.put_rule(Name=name, EventPattern=json.dumps(pattern))["RuleArn"]
    numbered = [{"Id": f"t{number}"} | target for number, target in enumerate(targets)]
    assert events.put_targets(Rule=name, Targets=numbered)["FailedEntries"] == []
    return arn


def send(server, source, *details):
    entries = [{"Source": source, "DetailType": "test", "Detail": json.dumps(x)} for x in details]
    assert server.client("events").put_events(Entries=entries)["FailedEntryCount"] == 0


def log_target(server, name):
    server.client("logs").create_log_group(logGroupName=name)
    return {"Arn": f"arn:aws:logs:us-east-1:{ACCOUNT}:log-group:{name}"}


def logged(server, group):
    pages = server.client("logs").get_paginator("filter_log_events").paginate(logGroupName=group)
    return [json.loads(event["message"]) for page in pages for event in page["events"]]


def destination(server, name, url):
    events, key = server.client("events"), {"ApiKeyName": "x-key", "ApiKeyValue": "hush"}
    connection = events.create_connection(
        Name=name, AuthorizationType="API_KEY", AuthParameters={"ApiKeyAuthParameters": key}
    )["ConnectionArn"]
    made = events.create_api_destination(
        Name=name, ConnectionArn=connection, InvocationEndpoint=url, HttpMethod="POST"
    )
    return {"Arn": made["ApiDestinationArn"]}


def reported(server, name, words):
    """Waits until `homeport rules` tells of it."""
    return wait_for(lambda: words in (text := server.output("rules", name)) and text)


class Receiver(http.server.ThreadingHTTPServer):
    """`answer` gives the status for a path, and may wait."""

    daemon_threads = True

    def __init__(self, answer=lambda path: 200):
        self.requests = requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                requests.append((self.path, self.headers, body))
                with contextlib.suppress(OSError):
                    self.send_response(answer(self.path))
                    self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def bodies(self, path):
        return [body for own, _, body in self.requests if own == path]


def alarm(server, name, metric="Load", **settings):
    usual = {
        "Namespace": name,
        "MetricName": metric,
        "Statistic": "Maximum",
        "Period": 10,
        "EvaluationPeriods": 1,
        "ComparisonOperator": "GreaterThanThreshold",
        "Threshold": 0,
    }
    server.client("cloudwatch").put_metric_alarm(AlarmName=name, **usual | settings)
